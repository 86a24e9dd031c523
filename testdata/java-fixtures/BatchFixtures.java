import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import java.util.zip.CRC32C;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.message.LeaderChangeMessage;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.record.internal.CompressionType;
import org.apache.kafka.common.record.internal.ControlRecordType;
import org.apache.kafka.common.record.internal.DefaultRecordBatch;
import org.apache.kafka.common.record.internal.EndTransactionMarker;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.common.record.internal.MemoryRecordsBuilder;
import org.apache.kafka.common.record.internal.Record;
import org.apache.kafka.common.record.internal.RecordBatch;
import org.apache.kafka.common.record.internal.SimpleRecord;
import org.xerial.snappy.Snappy;

/** Writes one file for each batch, and a listing of what Kafka's own reader finds in those of magic 2. */
final class BatchFixtures {
    private static final long TODAY = 1_700_000_000_000L;
    private static final long DAY = 86_400_000L;
    private static final long OFFSET = 5_000_000_000L;
    private static final long PRODUCER_ID = 6_000_000_001L;
    private static final short EPOCH = 258;
    private static final int SEQUENCE = 70_003;
    private static final int LEADER_EPOCH = 4;
    private static final int COORDINATOR_EPOCH = 65_541;
    private static final byte MAGIC = RecordBatch.MAGIC_VALUE_V2;

    private BatchFixtures() {}

    static void write(Path directory) throws IOException {
        StringBuilder listing = new StringBuilder();
        for (Map.Entry<String, MemoryRecords> entry : batches().entrySet()) {
            Files.write(directory.resolve(entry.getKey() + ".bin"), Fixtures.bytes(entry.getValue().buffer()));
            if (entry.getValue().firstBatch() instanceof DefaultRecordBatch batch) {
                listing.append("# " + entry.getKey() + "\n" + describe(batch));
            }
        }
        Files.writeString(directory.resolve("contents.txt"), listing);
    }

    private static Map<String, MemoryRecords> batches() throws IOException {
        Map<String, MemoryRecords> batches = new TreeMap<>();
        for (CompressionType codec : CompressionType.values()) {
            batches.put("small-" + codec, transactional(Compression.of(codec).build(), small()));
            if (codec != CompressionType.NONE) {
                batches.put("large-" + codec, transactional(Compression.of(codec).build(), large()));
            }
        }
        for (int level : List.of(-5, 19)) {
            batches.put("large-zstd-level" + level, transactional(Compression.zstd().level(level).build(), large()));
        }
        batches.put("small-snappy-raw", rawSnappy());
        batches.put("no-producer", MemoryRecords.withRecords(Compression.NONE, small()));
        batches.put("idempotent", MemoryRecords.withIdempotentRecords(
                Compression.NONE, PRODUCER_ID, EPOCH, SEQUENCE, small()));
        batches.put("log-append-time", logAppendTime());
        batches.put("compacted", compacted());
        batches.put("emptied", emptied(OFFSET + 4, false));

        batches.put("marker-commit", marker(ControlRecordType.COMMIT));
        batches.put("marker-abort", marker(ControlRecordType.ABORT));
        batches.put("marker-emptied", emptied(OFFSET, true));
        batches.put("leader-change", MemoryRecords.withLeaderChangeMessage(
                OFFSET, TODAY, LEADER_EPOCH, ByteBuffer.allocate(256), new LeaderChangeMessage()));

        batches.put("magic0", old(RecordBatch.MAGIC_VALUE_V0, Compression.NONE));
        batches.put("magic1", old(RecordBatch.MAGIC_VALUE_V1, Compression.NONE));
        batches.put("magic1-gzip", old(RecordBatch.MAGIC_VALUE_V1, Compression.gzip().build()));
        return batches;
    }

    /** Timestamps far apart in both directions, null beside empty, and a repeated header key. */
    private static SimpleRecord[] small() {
        Header[] headers = {
            new RecordHeader("twice", Fixtures.utf8("first")),
            new RecordHeader("cl\u00e9", null),
            new RecordHeader("twice", new byte[0]),
        };
        return new SimpleRecord[] {
            new SimpleRecord(TODAY, Fixtures.utf8("key"), Fixtures.utf8("value"), headers),
            new SimpleRecord(0, (byte[]) null, null),
            new SimpleRecord(TODAY + 30 * DAY, new byte[0], new byte[0]),
            new SimpleRecord(TODAY + 1, null, Fixtures.utf8("ledger ".repeat(40))),
        };
    }

    /** About 150 KB, which is several blocks in every codec. */
    private static SimpleRecord[] large() {
        Random random = new Random(1);
        SimpleRecord[] records = new SimpleRecord[6];
        for (int i = 0; i < records.length; i++) {
            StringBuilder value = new StringBuilder();
            while (value.length() < 25_000) {
                value.append("{\"account\":" + random.nextInt(50) + ",\"currency\":\"EUR\",\"state\":\"settled\"}");
            }
            records[i] = new SimpleRecord(TODAY + i, Fixtures.utf8("key-" + i), Fixtures.utf8(value.toString()));
        }
        return records;
    }

    private static MemoryRecords transactional(Compression codec, SimpleRecord[] records) {
        return MemoryRecords.withTransactionalRecords(
                OFFSET, codec, PRODUCER_ID, EPOCH, SEQUENCE, RecordBatch.NO_PARTITION_LEADER_EPOCH, records);
    }

    /** One bare block, as librdkafka writes it. */
    private static MemoryRecords rawSnappy() throws IOException {
        int header = DefaultRecordBatch.RECORD_BATCH_OVERHEAD;
        byte[] plain = Fixtures.bytes(transactional(Compression.NONE, small()).buffer());
        byte[] block = Snappy.compress(Arrays.copyOfRange(plain, header, plain.length));
        ByteBuffer batch = ByteBuffer.allocate(header + block.length).put(header, block);
        DefaultRecordBatch.writeHeader(batch, OFFSET, small().length - 1, batch.capacity(), MAGIC,
                CompressionType.SNAPPY, TimestampType.CREATE_TIME, TODAY, TODAY + 30 * DAY, PRODUCER_ID, EPOCH,
                SEQUENCE, true, false, false, RecordBatch.NO_PARTITION_LEADER_EPOCH, small().length);
        return MemoryRecords.readableRecords(batch.rewind());
    }

    /** A broker rewrites only the header, so the records still hold the producer's times. */
    private static MemoryRecords logAppendTime() {
        MemoryRecords records = MemoryRecords.withRecords(OFFSET, Compression.NONE, LEADER_EPOCH, small());
        records.batches().forEach(batch -> batch.setMaxTimestamp(TimestampType.LOG_APPEND_TIME, TODAY + DAY));
        return records;
    }

    /** Compaction has taken records from the start, the middle and the end. */
    private static MemoryRecords compacted() {
        try (MemoryRecordsBuilder builder =
                MemoryRecords.builder(ByteBuffer.allocate(512), Compression.NONE, TimestampType.CREATE_TIME, OFFSET)) {
            builder.appendWithOffset(OFFSET + 2, small()[0]);
            builder.appendWithOffset(OFFSET + 200, small()[2]);
            builder.overrideLastOffset(OFFSET + 300);
            return builder.build();
        }
    }

    private static MemoryRecords emptied(long lastOffset, boolean control) {
        ByteBuffer batch = ByteBuffer.allocate(DefaultRecordBatch.RECORD_BATCH_OVERHEAD);
        DefaultRecordBatch.writeEmptyHeader(batch, MAGIC, PRODUCER_ID, EPOCH, control ? -1 : SEQUENCE, OFFSET,
                lastOffset, LEADER_EPOCH, TimestampType.CREATE_TIME, TODAY, true, control);
        return MemoryRecords.readableRecords(batch.rewind());
    }

    private static MemoryRecords marker(ControlRecordType type) {
        return MemoryRecords.withEndTransactionMarker(OFFSET, TODAY, RecordBatch.NO_PARTITION_LEADER_EPOCH, PRODUCER_ID,
                EPOCH, new EndTransactionMarker(type, COORDINATOR_EPOCH));
    }

    private static MemoryRecords old(byte magic, Compression codec) {
        return MemoryRecords.withRecords(magic, OFFSET, codec, TimestampType.CREATE_TIME,
                new SimpleRecord(TODAY, Fixtures.utf8("old")));
    }

    private static String describe(DefaultRecordBatch batch) {
        batch.ensureValid();
        StringBuilder text = new StringBuilder("offsets=" + batch.baseOffset() + "..=" + batch.lastOffset()
                + " count=" + batch.countOrNull()
                + " codec=" + batch.compressionType()
                + " leader_epoch=" + batch.partitionLeaderEpoch()
                + " producer_id=" + batch.producerId()
                + " producer_epoch=" + batch.producerEpoch()
                + " base_sequence=" + batch.baseSequence()
                + " base_timestamp=" + batch.baseTimestamp()
                + " max_timestamp=" + batch.maxTimestamp()
                + " log_append_time=" + (batch.timestampType() == TimestampType.LOG_APPEND_TIME)
                + " transactional=" + batch.isTransactional()
                + " control=" + batch.isControlBatch() + "\n");
        for (Record record : batch) {
            text.append("  offset=" + record.offset() + " timestamp=" + record.timestamp()
                    + " key=" + digest(record.key()) + " value=" + digest(record.value()));
            for (Header header : record.headers()) {
                ByteBuffer value = header.value() == null ? null : ByteBuffer.wrap(header.value());
                text.append(" " + header.key() + ":" + digest(value));
            }
            text.append("\n");
        }
        return text.toString();
    }

    /** The length and the CRC32C. */
    private static String digest(ByteBuffer bytes) {
        if (bytes == null) {
            return "null";
        }
        CRC32C crc = new CRC32C();
        crc.update(bytes.duplicate());
        return bytes.remaining() + "/" + HexFormat.of().toHexDigits((int) crc.getValue());
    }
}
