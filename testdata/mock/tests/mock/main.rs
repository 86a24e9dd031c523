//! The embedded broker beside Apache Kafka, under real clients, and under its own faults.

mod bad_input;
mod clients;
mod conformance;
mod faults;
mod groups;
mod leaderless;
mod nodes;
mod requests;
mod rig;
mod time;
