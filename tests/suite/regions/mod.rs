//! Pitched memory, arrays and textures.
