//! Planning and decoding images, against Pillow's patches.

mod vision;
