import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashSet;
import java.util.HexFormat;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.function.Supplier;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.message.ConsumerProtocolAssignment;
import org.apache.kafka.common.message.ConsumerProtocolSubscription;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.protocol.Errors;
import org.apache.kafka.common.protocol.MessageUtil;
import org.apache.kafka.common.requests.RequestHeader;
import org.apache.kafka.common.requests.RequestUtils;
import org.apache.kafka.common.requests.ResponseHeader;

/** Writes a file of frames for each API, and the tables of error codes and API keys. */
final class FrameFixtures {
    private static final int CORRELATION_ID = 0x01020304;
    private static final String CLIENT_ID = "java";

    private static final List<ApiKeys> APIS = List.of(
            ApiKeys.PRODUCE,
            ApiKeys.FETCH,
            ApiKeys.LIST_OFFSETS,
            ApiKeys.METADATA,
            ApiKeys.OFFSET_COMMIT,
            ApiKeys.OFFSET_FETCH,
            ApiKeys.FIND_COORDINATOR,
            ApiKeys.JOIN_GROUP,
            ApiKeys.HEARTBEAT,
            ApiKeys.LEAVE_GROUP,
            ApiKeys.SYNC_GROUP,
            ApiKeys.LIST_GROUPS,
            ApiKeys.SASL_HANDSHAKE,
            ApiKeys.API_VERSIONS,
            ApiKeys.CREATE_TOPICS,
            ApiKeys.DELETE_TOPICS,
            ApiKeys.DELETE_RECORDS,
            ApiKeys.INIT_PRODUCER_ID,
            ApiKeys.OFFSET_FOR_LEADER_EPOCH,
            ApiKeys.ADD_PARTITIONS_TO_TXN,
            ApiKeys.ADD_OFFSETS_TO_TXN,
            ApiKeys.END_TXN,
            ApiKeys.WRITE_TXN_MARKERS,
            ApiKeys.TXN_OFFSET_COMMIT,
            ApiKeys.DESCRIBE_CONFIGS,
            ApiKeys.SASL_AUTHENTICATE,
            ApiKeys.CREATE_PARTITIONS,
            ApiKeys.INCREMENTAL_ALTER_CONFIGS,
            ApiKeys.DESCRIBE_CLUSTER,
            ApiKeys.DESCRIBE_PRODUCERS,
            ApiKeys.DESCRIBE_TRANSACTIONS,
            ApiKeys.LIST_TRANSACTIONS,
            ApiKeys.CONSUMER_GROUP_HEARTBEAT);

    private enum Side { REQUEST, RESPONSE }

    private FrameFixtures() {}

    static void write(Path directory) throws IOException, ReflectiveOperationException {
        for (ApiKeys api : APIS) {
            String cases = cases(api, Side.REQUEST) + cases(api, Side.RESPONSE);
            Files.writeString(directory.resolve(api.name + ".txt"), cases);
        }

        Files.writeString(directory.resolve("consumer-protocol.txt"),
                embedded(ConsumerProtocolSubscription::new) + embedded(ConsumerProtocolAssignment::new));

        StringBuilder errors = new StringBuilder();
        for (Errors error : Errors.values()) {
            errors.append(error.code() + " " + error + " " + (error.exception() instanceof RetriableException) + "\n");
        }
        Files.writeString(directory.resolve("error-codes.txt"), errors);

        StringBuilder keys = new StringBuilder();
        for (ApiKeys api : ApiKeys.values()) {
            keys.append(api.id + " " + api.name + "\n");
        }
        Files.writeString(directory.resolve("api-keys.txt"), keys);
    }

    private static String cases(ApiKeys api, Side side) throws IOException, ReflectiveOperationException {
        Schema schema = Schema.of(newMessage(api, side));
        Schema.Versions stable = new Schema.Versions(api.oldestVersion(), api.latestVersion(false));
        StringBuilder text = new StringBuilder();
        Set<String> written = new HashSet<>();
        for (short version = api.oldestVersion(); stable.has(version); version++) {
            for (Filler.Style style : Filler.Style.values()) {
                ApiMessage message = newMessage(api, side);
                new Filler(schema, version, style).fill(message);
                String frame = frame(api, side, version, message);
                // Where there is little to be null, the styles between the two extremes repeat a frame.
                if (written.add(version + frame) || style == Filler.Style.DEFAULT) {
                    text.append((side + " " + version + " " + style + " " + frame + "\n").toLowerCase(Locale.ROOT));
                    text.append(new RustDebug(schema, stable).print(message) + "\n");
                }
            }
        }
        return text.toString();
    }

    /** A structure that travels as bytes inside a message, behind its own version. */
    private static String embedded(Supplier<ApiMessage> structure) throws IOException, ReflectiveOperationException {
        Schema schema = Schema.of(structure.get());
        Schema.Versions all = new Schema.Versions(0, structure.get().highestSupportedVersion());
        StringBuilder text = new StringBuilder();
        for (short version = 0; all.has(version); version++) {
            for (Filler.Style style : List.of(Filler.Style.FULL, Filler.Style.NULLS)) {
                ApiMessage message = structure.get();
                new Filler(schema, version, style).fill(message);
                text.append(HexFormat.of().formatHex(MessageUtil.toVersionPrefixedBytes(version, message)) + "\n");
                text.append(new RustDebug(schema, all).print(message) + "\n");
            }
        }
        return text.toString();
    }

    private static ApiMessage newMessage(ApiKeys api, Side side) {
        return side == Side.REQUEST ? api.messageType.newRequest() : api.messageType.newResponse();
    }

    private static String frame(ApiKeys api, Side side, short version, ApiMessage message) {
        RequestHeader request = new RequestHeader(api, version, CLIENT_ID, CORRELATION_ID);
        ResponseHeader response = request.toResponseHeader();
        ByteBuffer body = side == Side.REQUEST
                ? RequestUtils.serialize(request.data(), request.headerVersion(), message, version)
                : RequestUtils.serialize(response.data(), response.headerVersion(), message, version);
        return HexFormat.of().toHexDigits(body.remaining()) + HexFormat.of().formatHex(Fixtures.bytes(body));
    }
}
