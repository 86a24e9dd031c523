//! The embedded broker beside Apache Kafka, under real clients, and under its own faults.

mod bad_input;
mod clients;
mod conformance;
mod deposed;
mod faults;
mod groups;
mod leaderless;
mod losses;
mod nodes;
mod quotas;
mod requests;
mod rig;
mod time;
mod transaction_log;
