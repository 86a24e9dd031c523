//! InitProducerId: a producer id, or the next epoch of a transactional id.
//!
//! With a transactional id, the request aborts whatever is open under that id, whether it names the current epoch, an
//! older one, or none.

use std::time::Duration;

use fencepost_protocol::messages::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};

use super::{Call, Coordinator, Route, unless_refused};
use crate::error::Result;
use crate::producer::Identity;
use crate::runtime::millis;

/// A producer id for an idempotent producer without a transactional id.
pub async fn new_producer_id(call: &mut Call<'_>) -> Result<Identity> {
    let request = InitProducerIdRequest::default().transactional_id(None).transaction_timeout_ms(i32::MAX);
    call.versions = 0..=i16::MAX;
    call.ask_for(Route::Any, &request, read).await
}

/// Takes the id from whoever has it or, given the `current` producer id and epoch, asks for the next epoch of one's own.
///
/// It repeats the request while the coordinator answers CONCURRENT_TRANSACTIONS, as it does until the abort is complete.
pub async fn init_producer_id(
    call: &mut Call<'_>,
    coordinator: &Coordinator,
    timeout: Duration,
    current: Option<Identity>,
) -> Result<Identity> {
    let request = request(call, coordinator, timeout, current);
    call.ask_for(Route::Coordinator(coordinator), &request, read).await
}

/// As [`init_producer_id`], but the request is sent once, and any refusal is returned, CONCURRENT_TRANSACTIONS included.
///
/// The call then tells whether it may have been applied. To go on, pass the error to [`Call::retry`].
pub async fn try_init_producer_id(
    call: &mut Call<'_>,
    coordinator: &Coordinator,
    timeout: Duration,
    current: Option<Identity>,
) -> Result<Identity> {
    let request = request(call, coordinator, timeout, current);
    let connection = call.connection(Route::Coordinator(coordinator)).await?;
    let response = call.send_on(&connection, &request).await?;
    read(response).inspect_err(|refusal| call.note_refusal(refusal))
}

/// The request. It also limits the call to the versions that can carry it.
fn request(
    call: &mut Call<'_>,
    coordinator: &Coordinator,
    timeout: Duration,
    current: Option<Identity>,
) -> InitProducerIdRequest {
    // Before version 3 the current epoch is left out, and the request would take the id back from a successor.
    call.versions = if current.is_some() { 3..=5 } else { 0..=5 };
    let current = current.unwrap_or(Identity::NONE);
    InitProducerIdRequest::default()
        .transactional_id(coordinator.key().to_owned())
        .transaction_timeout_ms(millis(timeout))
        .producer_id(current.id)
        .producer_epoch(current.epoch)
}

fn read(response: InitProducerIdResponse) -> Result<Identity> {
    unless_refused(response.error, Identity { id: response.producer_id, epoch: response.producer_epoch })
}
