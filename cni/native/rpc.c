/* The one gRPC call, repeated while the daemon restarts. Every verb is idempotent there. */
#include "shim.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define RETRY_SECONDS 0.05

enum outcome { ANSWERED, FAILED, UNAVAILABLE };

static enum outcome unavailable(const char *path, const char *reason, struct failure *failure)
{
    fail(failure, TRY_AGAIN, reason,
         "the podnic daemon is not serving on %s: start it, "
         "or correct \"socket\" in the network config",
         path);
    return UNAVAILABLE;
}

/* Returns the socket, or minus the error number. */
static int connect_to(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (connection < 0)
        return -errno;
    if (connect(connection, (struct sockaddr *)&address, sizeof address) == 0)
        return connection;
    int error = errno;
    close(connection);
    return -error;
}

static enum outcome attempt(const char *path, const struct bytes *request, double deadline,
                            struct reply *reply, struct failure *failure)
{
    int connection = connect_to(path);
    if (connection == -EACCES || connection == -EPERM) {
        fail(failure, IO_FAILURE, strerror(-connection),
             "may not open %s: run the plugin as the user that runs the podnic daemon", path);
        return FAILED;
    }
    if (connection < 0)
        return unavailable(path, strerror(-connection), failure);
    struct response response = exchange(connection, request, deadline);
    close(connection);

    if (response.status == GRPC_OK) {
        if (decode_reply(&response.body, reply))
            return ANSWERED;
        fail(failure, INTERNAL, "", "the podnic daemon on %s sent a malformed reply", path);
        return FAILED;
    }
    free(response.body.data);
    /* A server that enforces the deadline cancels the call a moment before we would. */
    if (response.status == GRPC_DEADLINE_EXCEEDED ||
        deadline - monotonic_seconds() < RETRY_SECONDS) {
        fail(failure, TRY_AGAIN, "",
             "the podnic daemon on %s did not answer in time: see its log, "
             "or raise \"timeoutSeconds\" in the network config",
             path);
        return FAILED;
    }
    if (response.status == GRPC_UNAVAILABLE || response.status == GRPC_CANCELLED)
        return unavailable(path, response.message, failure);
    fail(failure, response.status == GRPC_RESOURCE_EXHAUSTED ? TRY_AGAIN : INTERNAL,
         response.message,
         "the podnic daemon on %s failed the call with gRPC status %d: see its log", path,
         response.status);
    return FAILED;
}

bool call(const char *path, const struct bytes *config, double timeout, bool retry,
          struct reply *reply, struct failure *failure)
{
    const struct bytes request = encode_request(config);
    const double deadline = monotonic_seconds() + timeout;
    for (;;) {
        enum outcome outcome = attempt(path, &request, deadline, reply, failure);
        if (outcome != UNAVAILABLE || !retry || deadline - monotonic_seconds() < 2 * RETRY_SECONDS)
            return outcome == ANSWERED;
        poll(NULL, 0, (int)(RETRY_SECONDS * 1000));
    }
}
