/* The three keys of the network config that the shim reads. The rest is the daemon's business. */
#include "shim.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_SOCKET "/run/podnic/podnic.sock"
#define DEFAULT_TIMEOUT 90.0
#define MAX_TIMEOUT 86400
#define MAX_SOCKET_BYTES 107 /* sockaddr_un.sun_path, less its terminator */
#define MAX_DEPTH 64
#define MIN_DEL_TIMEOUT 2.0
#define BARE_CONFIG "{\"cniVersion\": \"1.1.0\"}"

bool config_read(struct bytes *text, size_t limit, struct failure *failure)
{
    uint8_t chunk[16384];
    ssize_t size;
    while ((size = read(STDIN_FILENO, chunk, sizeof chunk)) > 0) {
        append(text, chunk, (size_t)size);
        if (text->size > limit)
            return fail(failure, UNDECODABLE, "",
                        "the network config is larger than the limit of %zu MiB", limit >> 20);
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

static bool is_path(const json_t *value)
{
    size_t length = json_string_length(value);
    return length > 0 && length <= MAX_SOCKET_BYTES && length == strlen(json_string_value(value));
}

bool config_socket_path(const json_t *config, const char **path, struct failure *failure)
{
    const json_t *value = setting(config, "socket");
    *path = value ? json_string_value(value) : DEFAULT_SOCKET;
    if (value && !is_path(value))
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

struct token {
    const char *start;
    size_t size;
};

/* A string with its quotes, or one of []{}, and empty at the end of the text. */
static struct token token_after(struct token previous, const char *end)
{
    const char *start = previous.start + previous.size;
    while (start < end && !memchr("\"[]{},", *start, 6))
        start++;
    size_t left = (size_t)(end - start), size = 1;
    if (left && *start == '"') {
        while (size < left && start[size] != '"')
            size += start[size] == '\\' ? 2 : 1;
        size++;
    }
    return (struct token){start, size < left ? size : left};
}

static bool is_word(struct token token, const char *word)
{
    return token.size == strlen(word) && memcmp(token.start, word, token.size) == 0;
}

/* The sockets in a text that config_parse refuses. NULL if the socket may have been cut off. */
static json_t *skim(const struct bytes *text)
{
    json_t *ipam = json_object(), *config = json_pack("{so}", "ipam", ipam);
    int depth = 0;
    bool in_ipam = false, is_whole = false, has_socket = false;
    struct token previous = {text->size ? (const char *)text->data : "", 0}, token;
    const char *end = previous.start + text->size;
    for (; (token = token_after(previous, end)).size; previous = token) {
        char first = *token.start;
        if (first == '[' || first == '{') {
            if (++depth == 2)
                in_ipam = is_word(previous, "\"ipam\"");
        } else if (first == ']' || first == '}') {
            is_whole = --depth == 0 && first == '}';
        } else if (is_word(previous, "\"socket\"") && first != ',' &&
                   (depth == 1 || (depth == 2 && in_ipam))) {
            has_socket = true;
            json_t *path =
                json_loadb(token.start, token.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
            if (!path)
                return NULL;
            json_object_set_new(depth == 1 ? config : ipam, "socket", path);
        }
    }
    return is_whole || has_socket ? config : NULL;
}

/* What to forward, and with which settings. DEL also comes with configs that ADD refused. */
bool config_for_del(struct bytes *text, json_t **settings, struct failure *failure)
{
    json_t *config;
    bool is_valid = config_parse(text, &config, failure);
    if (!is_valid && !(config = skim(text)))
        return false;
    if (!is_valid || text->size > MAX_CONFIG_BYTES) {
        text->size = 0;
        append(text, BARE_CONFIG, strlen(BARE_CONFIG));
    }
    const json_t *path = setting(config, "socket"), *outer = json_object_get(config, "socket");
    double seconds;
    if (!config_timeout_seconds(config, &seconds, failure))
        seconds = DEFAULT_TIMEOUT;
    *settings = json_pack("{sO?sO?sf}", "cniVersion", json_object_get(config, "cniVersion"),
                          "socket", !is_path(path) && is_path(outer) ? outer : path,
                          "timeoutSeconds", seconds < MIN_DEL_TIMEOUT ? MIN_DEL_TIMEOUT : seconds);
    return true;
}
