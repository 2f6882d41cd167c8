//! Changes a model file in place, as a failing disk or another program would.

use std::fs;
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

/// Flips the lowest bit of a byte in place, and leaves the file's size and time as they were if `keeps_time`.
pub fn flip_bit(path: &Path, offset: u64, keeps_time: bool) {
    let byte = fs::read(path).unwrap()[offset as usize];
    let mut file = File::options().write(true).open(path).unwrap();
    let time = file.metadata().unwrap().modified().unwrap();
    file.seek(SeekFrom::Start(offset)).unwrap();
    file.write_all(&[byte ^ 1]).unwrap();
    if keeps_time {
        file.set_modified(time).unwrap();
    }
}

pub fn middle_of(path: &Path) -> u64 {
    path.metadata().unwrap().len() / 2
}
