/* The CNI shim in C: the same program as cni/podnic_cni, file for file, without the start-up cost.
 * It lives for one call, so it frees only what a retry would otherwise pile up. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum cni_code {
    INVALID_ENVIRONMENT = 4,
    IO_FAILURE = 5,
    UNDECODABLE = 6,
    INVALID_CONFIG = 7,
    TRY_AGAIN = 11,
    NOT_SERVING = 50,
    INTERNAL = 999,
};

struct failure {
    enum cni_code code;
    char message[512];
    char details[512];
};

struct bytes {
    uint8_t *data;
    size_t size, capacity;
};

struct reply {
    const uint8_t *output;
    size_t size;
    int32_t exit_code;
};

/* How one attempt at the call ended. */
struct response {
    int status; /* a gRPC status code */
    char message[512];
    struct bytes body;
};

enum grpc_status {
    GRPC_OK = 0,
    GRPC_CANCELLED = 1,
    GRPC_DEADLINE_EXCEEDED = 4,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_UNAVAILABLE = 14,
};

/* support.c */
/* Fills in the failure and returns false, for `return fail(...)`. */
bool fail(struct failure *failure, enum cni_code code, const char *details, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
void append(struct bytes *bytes, const void *data, size_t size);
double monotonic_seconds(void);

/* config.c */
#define MAX_CONFIG_BYTES (1 << 20)
#define MAX_DEL_BYTES (16 << 20)
bool config_read(struct bytes *text, size_t limit, struct failure *failure);
bool config_parse(const struct bytes *text, json_t **config, struct failure *failure);
bool config_socket_path(const json_t *config, const char **path, struct failure *failure);
bool config_timeout_seconds(const json_t *config, double *seconds, struct failure *failure);
bool config_for_del(struct bytes *text, json_t **settings, struct failure *failure);

/* wire.c: the messages of node.proto, in gRPC's framing */
struct bytes encode_request(const struct bytes *config);
bool decode_reply(const struct bytes *body, struct reply *reply);

/* http2.c */
struct response exchange(int connection, const struct bytes *request, double deadline);

/* rpc.c */
bool call(const char *path, const struct bytes *config, double timeout, bool retry,
          struct reply *reply, struct failure *failure);
