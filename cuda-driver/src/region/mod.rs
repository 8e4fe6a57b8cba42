//! Two- and three-dimensional memory, copies and fills.
