//! The process that holds buffers and runs kernels. `runner/main.cpp` is the other side.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};

/// Part of a buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Range {
    pub buffer: u64,
    pub offset: u64,
    pub size: u64,
}

/// A request that the runner does not answer.
#[derive(Clone, Debug)]
pub(crate) enum Request {
    Allocate {
        buffer: u64,
        size: u64,
    },
    Free {
        buffer: u64,
    },
    Copy {
        source: Range,
        target: Range,
    },
    /// Runs a kernel. Each binding is a range, and whether it is read-only.
    Dispatch {
        library: PathBuf,
        grid: [u32; 3],
        bindings: Vec<(Range, bool)>,
    },
}

/// The first word of each request, as in `runner/main.cpp`.
#[derive(Clone, Copy)]
enum Code {
    Allocate,
    Free,
    Write,
    Read,
    Copy,
    Dispatch,
    CountBarriers,
}

#[derive(Debug)]
pub(crate) struct Runner {
    process: Child,
    requests: BufWriter<ChildStdin>,
    /// The process's standard error.
    log: File,
}

impl Range {
    fn words(self) -> [u64; 3] {
        [self.buffer, self.offset, self.size]
    }
}

impl Runner {
    pub fn start(program: &Path) -> io::Result<Self> {
        let log = tempfile::tempfile()?;
        let mut process = Command::new(program)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.try_clone()?)
            .spawn()?;
        let requests = BufWriter::new(process.stdin.take().expect("it is piped"));
        Ok(Self { process, requests, log })
    }

    fn send_words(&mut self, words: &[u64]) -> io::Result<()> {
        for word in words {
            self.requests.write_all(&word.to_ne_bytes())?;
        }
        Ok(())
    }

    fn begin(&mut self, code: Code, words: &[u64]) -> io::Result<()> {
        self.send_words(&[code as u64])?;
        self.send_words(words)
    }

    pub fn send(&mut self, request: &Request) -> io::Result<()> {
        match request {
            &Request::Allocate { buffer, size } => self.begin(Code::Allocate, &[buffer, size]),
            &Request::Free { buffer } => self.begin(Code::Free, &[buffer]),
            Request::Copy { source, target } => {
                self.begin(Code::Copy, &[source.words(), target.words()].concat())
            }
            Request::Dispatch { library, grid, bindings } => {
                let path = library.as_os_str().as_encoded_bytes();
                self.begin(Code::Dispatch, &[path.len() as u64])?;
                self.requests.write_all(path)?;
                self.send_words(&grid.map(u64::from))?;
                self.send_words(&[bindings.len() as u64])?;
                for &(range, is_read_only) in bindings {
                    self.send_words(&range.words())?;
                    self.send_words(&[is_read_only.into()])?;
                }
                Ok(())
            }
        }
    }

    pub fn write(&mut self, buffer: u64, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.begin(Code::Write, &[buffer, offset, bytes.len() as u64])?;
        self.requests.write_all(bytes)
    }

    /// Reads a range of a buffer, after all earlier requests have run.
    pub fn read(&mut self, range: Range) -> io::Result<Vec<u8>> {
        self.begin(Code::Read, &range.words())?;
        let mut bytes = vec![0; range.size as usize];
        self.receive(&mut bytes)?;
        Ok(bytes)
    }

    /// The most barriers that any one threadgroup has passed, after all earlier requests have run.
    pub fn most_barriers(&mut self) -> io::Result<u64> {
        self.begin(Code::CountBarriers, &[])?;
        let mut word = [0; 8];
        self.receive(&mut word)?;
        Ok(u64::from_ne_bytes(word))
    }

    fn receive(&mut self, answer: &mut [u8]) -> io::Result<()> {
        self.requests.flush()?;
        self.process.stdout.as_mut().expect("it is piped").read_exact(answer)
    }

    /// Why the process has ended. Call it once a request has failed.
    pub fn fault(&mut self) -> String {
        let status = self.process.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        let mut log = String::new();
        let _ = self.log.rewind().and_then(|()| self.log.read_to_string(&mut log));
        let is_telling = |line: &&str| {
            ["ERROR", "runtime error", "of size", "while running"].iter().any(|word| line.contains(word))
        };
        format!(
            "the runner ended with {status}: {}",
            Vec::from_iter(log.lines().filter(is_telling)).join(", ")
        )
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
