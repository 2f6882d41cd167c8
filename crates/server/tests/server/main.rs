//! The server in this process, where its device can be made to fail.

mod recovery;
