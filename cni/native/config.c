/* The three keys of the network config that the shim reads. The rest is the daemon's business. */
#include "shim.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_SOCKET "/run/podnic/podnic.sock"
#define DEFAULT_TIMEOUT 90.0
#define MAX_TIMEOUT 86400
#define MAX_SOCKET_BYTES 107 /* sockaddr_un.sun_path, less its terminator */
#define MAX_CONFIG_BYTES (1 << 20)
#define MAX_DEPTH 64

bool config_read(struct bytes *text, struct failure *failure)
{
    uint8_t chunk[16384];
    ssize_t size;
    while ((size = read(STDIN_FILENO, chunk, sizeof chunk)) > 0) {
        append(text, chunk, (size_t)size);
        if (text->size > MAX_CONFIG_BYTES)
            return fail(failure, UNDECODABLE, "",
                        "the network config is larger than the limit of 1 MiB");
    }
    return size == 0 ||
           fail(failure, IO_FAILURE, strerror(errno), "cannot read the network config from stdin");
}

static bool nests_too_deeply(const struct bytes *text)
{
    int depth = 0;
    bool in_string = false;
    for (size_t i = 0; i < text->size && depth <= MAX_DEPTH; i++) {
        uint8_t byte = text->data[i];
        if (byte == '"')
            in_string = !in_string;
        else if (in_string)
            i += byte == '\\';
        else
            depth += (byte == '[' || byte == '{') - (byte == ']' || byte == '}');
    }
    return depth > MAX_DEPTH;
}

bool config_parse(const struct bytes *text, json_t **config, struct failure *failure)
{
    if (nests_too_deeply(text))
        return fail(failure, UNDECODABLE, "",
                    "the network config nests deeper than the limit of %d levels", MAX_DEPTH);
    const char *start = text->size ? (const char *)text->data : "";
    size_t bom = text->size >= 3 && memcmp(start, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_error_t error;
    json_t *parsed = json_loadb(start + bom, text->size - bom,
                                JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &error);
    if (!parsed)
        return fail(failure, UNDECODABLE, error.text, "the network config is not valid JSON");
    if (!json_is_object(parsed))
        return fail(failure, UNDECODABLE, "", "the network config must be a JSON object");
    *config = parsed;
    return true;
}

/* `ipam` goes first: where podnic is the IPAM plugin, the top level is another plugin's. */
static const json_t *setting(const json_t *config, const char *key)
{
    const json_t *value = json_object_get(json_object_get(config, "ipam"), key);
    if (!value || json_is_null(value))
        value = json_object_get(config, key);
    return json_is_null(value) ? NULL : value;
}

bool config_socket_path(const json_t *config, const char **path, struct failure *failure)
{
    const json_t *value = setting(config, "socket");
    size_t length = json_string_length(value);
    *path = value ? json_string_value(value) : DEFAULT_SOCKET;
    if (value && (length == 0 || length > MAX_SOCKET_BYTES || length != strlen(*path)))
        return fail(failure, INVALID_CONFIG, "",
                    "\"socket\" in the network config must be a path of 1 to %d bytes, "
                    "such as \"%s\"",
                    MAX_SOCKET_BYTES, DEFAULT_SOCKET);
    return true;
}

bool config_timeout_seconds(const json_t *config, double *seconds, struct failure *failure)
{
    const json_t *value = setting(config, "timeoutSeconds");
    *seconds = value ? json_number_value(value) : DEFAULT_TIMEOUT;
    if (*seconds <= 0 || *seconds > MAX_TIMEOUT)
        return fail(failure, INVALID_CONFIG, "",
                    "\"timeoutSeconds\" in the network config must be a number above 0 "
                    "and at most %d, without quotes",
                    MAX_TIMEOUT);
    return true;
}
