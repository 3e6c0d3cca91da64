/* CallRequest and CallReply of node.proto. Two flat messages do not repay a protobuf runtime. */
#include "shim.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

/* gRPC puts a "compressed" byte and a big-endian length before each message. */
#define PREFIX_BYTES 5

enum wire_type { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5 };
#define TAG(field, type) ((uint64_t)(field) << 3 | (type))

/* CallRequest's fields 1 to 6. Field 7 is stdin. */
static const char *const VARIABLES[] = {
    "CNI_COMMAND", "CNI_CONTAINERID", "CNI_NETNS", "CNI_IFNAME", "CNI_ARGS", "CNI_PATH", NULL,
};

static void put_varint(struct bytes *message, uint64_t value)
{
    do {
        uint8_t byte = (uint8_t)((value & 0x7f) | (value > 0x7f ? 0x80 : 0));
        append(message, &byte, 1);
    } while (value >>= 7);
}

static void put_bytes(struct bytes *message, int field, const void *data, size_t size)
{
    put_varint(message, TAG(field, DELIMITED));
    put_varint(message, size);
    append(message, data, size);
}

struct bytes encode_request(const struct bytes *config)
{
    struct bytes message = {0};
    append(&message, (uint8_t[PREFIX_BYTES]){0}, PREFIX_BYTES);
    int field = 1;
    for (; VARIABLES[field - 1]; field++) {
        const char *value = getenv(VARIABLES[field - 1]);
        if (value)
            put_bytes(&message, field, value, strlen(value));
    }
    put_bytes(&message, field, config->data, config->size);
    uint32_t length = htonl((uint32_t)(message.size - PREFIX_BYTES));
    memcpy(message.data + 1, &length, sizeof length);
    return message;
}

static bool take_varint(const uint8_t **next, const uint8_t *end, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; shift < 64 && *next < end; shift += 7) {
        uint8_t byte = *(*next)++;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (!(byte & 0x80))
            return true;
    }
    return false;
}

bool decode_reply(const struct bytes *body, struct reply *reply)
{
    uint32_t length;
    if (body->size < PREFIX_BYTES || body->data[0] != 0)
        return false;
    memcpy(&length, body->data + 1, sizeof length);
    if (ntohl(length) != body->size - PREFIX_BYTES)
        return false;

    const uint8_t *next = body->data + PREFIX_BYTES, *end = body->data + body->size;
    while (next < end) {
        uint64_t tag, value = 0, size = 0;
        if (!take_varint(&next, end, &tag))
            return false;
        /* Unknown fields are skipped: the daemon may be newer than the shim. */
        enum wire_type type = tag & 7;
        if (type == FIXED64 || type == FIXED32)
            size = type == FIXED64 ? 8 : 4;
        else if (type != VARINT && type != DELIMITED)
            return false;
        else if (!take_varint(&next, end, type == VARINT ? &value : &size))
            return false;
        if (size > (uint64_t)(end - next))
            return false;
        if (tag == TAG(1, DELIMITED)) {
            reply->output = next;
            reply->size = (size_t)size;
        } else if (tag == TAG(2, VARINT)) {
            reply->exit_code = (int32_t)value;
        }
        next += size;
    }
    return true;
}
