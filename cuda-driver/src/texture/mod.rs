//! Texture and surface objects.
