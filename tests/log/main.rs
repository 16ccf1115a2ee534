//! `audit log`.

#[path = "../common/mod.rs"]
mod common;
mod guest;
mod reading;
mod records;
mod replay;
mod samples;
mod storage;
mod suggest;
