//! Batches against those that kafka-clients wrote.

use std::fmt::Write;

use fencepost_protocol::records::{
    BatchBuilder, Header, RawBatch, RecordError, Stamp, marker_batch, set_base_offset, stamp,
};

use crate::fixtures::{self, COORDINATOR_EPOCH, DAY, EPOCH, OFFSET, PRODUCER_ID, SEQUENCE, TODAY};
use crate::reading::{only_batch, records};

/// Spelled as `BatchFixtures.describe` spells it.
fn describe(batch: &RawBatch) -> Result<String, RecordError> {
    fn digest(bytes: &Option<Vec<u8>>) -> String {
        bytes.as_ref().map_or("null".to_owned(), |bytes| format!("{}/{:08x}", bytes.len(), crc32c::crc32c(bytes)))
    }
    let mut text = format!(
        "offsets={}..={} count={} codec={} leader_epoch={} producer_id={} producer_epoch={} base_sequence={} \
         base_timestamp={} max_timestamp={} log_append_time={} transactional={} control={}\n",
        batch.base_offset(),
        batch.last_offset(),
        batch.count(),
        batch.compression()?,
        batch.leader_epoch(),
        batch.producer_id(),
        batch.producer_epoch(),
        batch.base_sequence(),
        batch.base_timestamp(),
        batch.max_timestamp(),
        batch.is_log_append_time(),
        batch.is_transactional(),
        batch.is_control(),
    );
    for record in records(batch)? {
        let (key, value) = (digest(&record.key), digest(&record.value));
        write!(text, "  offset={} timestamp={} key={key} value={value}", record.offset, record.timestamp).unwrap();
        for (key, value) in &record.headers {
            write!(text, " {}:{}", str::from_utf8(key).unwrap(), digest(value)).unwrap();
        }
        text.push('\n');
    }
    Ok(text)
}

#[test]
fn every_java_batch_reads_as_it_does_in_java() {
    for (name, contents) in fixtures::batch_contents() {
        let batch = only_batch(fixtures::batch(&name));
        assert_eq!(batch.verify_crc(), Ok(()), "{name}");
        if batch.compression().unwrap().is_enabled() {
            assert_eq!(describe(&batch).unwrap(), contents, "{name}");
        } else {
            assert!(matches!(describe(&batch), Err(RecordError::CodecOff { .. })), "{name}");
        }
    }
}

#[test]
fn distant_timestamps_nulls_and_repeated_headers_are_written_as_java_writes_them() {
    let mut builder = BatchBuilder::new(b"left from an earlier batch".repeat(9));
    let headers = [Header::new("twice", b"first"), Header::null("clé"), Header::new("twice", b"")];
    builder.append(TODAY, Some(b"key"), Some(b"value"), &headers);
    builder.append(0, None, None, &[]);
    builder.append(TODAY + 30 * DAY, Some(b""), Some(b""), &[]);
    builder.append(TODAY + 1, None, Some(&b"ledger ".repeat(40)), &[]);
    let mut batch = builder.finish();

    // Each stamp has to undo the one before it.
    let idempotent =
        Stamp { producer_id: PRODUCER_ID, producer_epoch: EPOCH, base_sequence: SEQUENCE, transactional: false };
    let transactional = Stamp { transactional: true, ..idempotent };
    for (name, identity, offset) in
        [("small-none", transactional, OFFSET), ("idempotent", idempotent, 0), ("no-producer", Stamp::NONE, 0)]
    {
        stamp(&mut batch, identity);
        set_base_offset(&mut batch, offset);
        assert_eq!(batch, fixtures::batch(name), "{name}");
    }
}

#[test]
fn distant_timestamps_nulls_and_repeated_headers_from_java_come_back_intact() {
    let batch = only_batch(fixtures::batch("small-none"));
    let payload = batch.payload();
    let views: Vec<_> = batch.records(&payload).map(Result::unwrap).collect();

    let timestamps: Vec<_> = views.iter().map(|view| view.timestamp()).collect();
    assert_eq!(timestamps, [TODAY, 0, TODAY + 30 * DAY, TODAY + 1]);
    assert_eq!((views[1].key(), views[1].value()), (None, None));
    assert_eq!((views[2].key(), views[2].value()), (Some(&[][..]), Some(&[][..])));
    let headers: Vec<_> = views[0].headers().collect();
    assert_eq!(headers, [Header::new("twice", b"first"), Header::null("clé"), Header::new("twice", b"")]);
}

#[test]
fn markers_are_read_and_written_as_java_does() {
    for (name, committed) in [("marker-commit", true), ("marker-abort", false)] {
        let marker = only_batch(fixtures::batch(name)).marker().unwrap().unwrap();
        assert_eq!((marker.committed, marker.coordinator_epoch), (committed, COORDINATOR_EPOCH));

        let mut ours = marker_batch(PRODUCER_ID, EPOCH, committed, COORDINATOR_EPOCH, TODAY);
        set_base_offset(&mut ours, OFFSET);
        assert_eq!(ours, fixtures::batch(name));
    }
}

#[test]
fn other_control_records_emptied_markers_and_data_are_not_markers() {
    for name in ["leader-change", "marker-emptied", "small-none"] {
        assert_eq!(only_batch(fixtures::batch(name)).marker(), Ok(None), "{name}");
    }
}
