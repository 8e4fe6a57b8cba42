//! Memory and semaphores of other APIs.
