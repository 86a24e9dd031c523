//! Brokers that have lost their controller, and go on answering from their old metadata.

mod kafka;
mod views;
