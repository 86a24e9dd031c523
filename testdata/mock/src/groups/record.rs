//! A transaction's offsets as records of `__consumer_offsets`, where a tool that looks into a hang reads them.

use bytes::BufMut;
use fencepost_protocol::records::{BatchBuilder, Stamp, stamp};

use super::Committed;
use crate::cluster::{Millis, PartitionKey};
use crate::coordinator::Identity;

const KEY_VERSION: i16 = 1;
const VALUE_VERSION: i16 = 3;

pub(crate) fn offsets_batch(
    group: &str,
    producer: Identity,
    offsets: &[(PartitionKey, Committed)],
    now: Millis,
) -> Vec<u8> {
    let mut builder = BatchBuilder::new(Vec::new());
    for ((topic, partition), committed) in offsets {
        let mut key = KEY_VERSION.to_be_bytes().to_vec();
        put_string(&mut key, group);
        put_string(&mut key, topic);
        key.put_i32(*partition);

        let mut value = VALUE_VERSION.to_be_bytes().to_vec();
        value.put_i64(committed.offset);
        value.put_i32(committed.leader_epoch);
        put_string(&mut value, &committed.metadata);
        value.put_i64(now);
        builder.append(now, Some(&key), Some(&value), &[]);
    }
    let mut batch = builder.finish();
    let Identity { id: producer_id, epoch: producer_epoch } = producer;
    stamp(&mut batch, Stamp { producer_id, producer_epoch, base_sequence: 0, transactional: true });
    batch
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    out.put_u16(text.len() as u16);
    out.put_slice(text.as_bytes());
}
