/* One unary gRPC call on a connected, non-blocking socket. */
#include "shim.h"

#include <errno.h>
#include <nghttp2/nghttp2.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define MAX_REPLY_BYTES (16 << 20)
#define HEADER(name, value) \
    {(uint8_t *)(name), (uint8_t *)(value), strlen(name), strlen(value), NGHTTP2_NV_FLAG_NONE}

struct stream {
    int connection;
    const struct bytes *request;
    size_t sent;
    bool finished;
    struct response response;
};

/* Ends the call for a reason of our own, unless the server has given its status. */
static void abandon(struct stream *stream, enum grpc_status status, const char *message)
{
    if (stream->finished)
        return;
    stream->finished = true;
    stream->response.status = (int)status;
    snprintf(stream->response.message, sizeof stream->response.message, "%s", message);
}

static ssize_t send_bytes(nghttp2_session *session, const uint8_t *data, size_t size, int flags,
                          void *context)
{
    struct stream *stream = context;
    ssize_t sent = send(stream->connection, data, size, MSG_NOSIGNAL);
    if (sent >= 0)
        return sent;
    return errno == EAGAIN ? NGHTTP2_ERR_WOULDBLOCK : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static ssize_t receive_bytes(nghttp2_session *session, uint8_t *data, size_t size, int flags,
                             void *context)
{
    struct stream *stream = context;
    ssize_t received = recv(stream->connection, data, size, 0);
    if (received > 0)
        return received;
    return received < 0 && errno == EAGAIN ? NGHTTP2_ERR_WOULDBLOCK : NGHTTP2_ERR_EOF;
}

static ssize_t supply_request(nghttp2_session *session, int32_t id, uint8_t *data, size_t size,
                              uint32_t *flags, nghttp2_data_source *source, void *context)
{
    struct stream *stream = context;
    size_t left = stream->request->size - stream->sent;
    if (size >= left) {
        size = left;
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    }
    memcpy(data, stream->request->data + stream->sent, size);
    stream->sent += size;
    return (ssize_t)size;
}

static void percent_decode(const char *text, char *decoded, size_t capacity)
{
    size_t size = 0;
    while (*text && size + 1 < capacity) {
        if (*text == '%' && strspn(text + 1, "0123456789ABCDEFabcdef") >= 2) {
            decoded[size++] = (char)strtol((char[]){text[1], text[2], 0}, NULL, 16);
            text += 3;
        } else {
            decoded[size++] = *text++;
        }
    }
    decoded[size] = 0;
}

/* nghttp2 terminates name and value. */
static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *context)
{
    struct stream *stream = context;
    if (strcmp((const char *)name, "grpc-status") == 0) {
        stream->response.status = atoi((const char *)value);
    } else if (strcmp((const char *)name, "grpc-message") == 0) {
        percent_decode((const char *)value, stream->response.message,
                       sizeof stream->response.message);
    }
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t size, void *context)
{
    struct stream *stream = context;
    if (stream->response.body.size + size > MAX_REPLY_BYTES) {
        abandon(stream, GRPC_RESOURCE_EXHAUSTED, "the reply is larger than the limit of 16 MiB");
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    }
    append(&stream->response.body, data, size);
    return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct stream *stream = context;
    if (frame->hd.type == NGHTTP2_HEADERS && frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
        stream->finished = true;
    return 0;
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t error, void *context)
{
    abandon(context, GRPC_UNAVAILABLE, "the daemon cancelled the call");
    return 0;
}

static nghttp2_session *start_call(struct stream *stream, double seconds)
{
    nghttp2_session_callbacks *callbacks;
    nghttp2_session *session = NULL;
    if (nghttp2_session_callbacks_new(&callbacks) != 0)
        return NULL;
    nghttp2_session_callbacks_set_send_callback(callbacks, send_bytes);
    nghttp2_session_callbacks_set_recv_callback(callbacks, receive_bytes);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    int error = nghttp2_session_client_new(&session, callbacks, stream);
    nghttp2_session_callbacks_del(callbacks);
    if (error)
        return NULL;

    char timeout[32]; /* at most eight digits, which a day in milliseconds has */
    snprintf(timeout, sizeof timeout, "%ldm", seconds > 0.001 ? (long)(seconds * 1000) : 1);
    const nghttp2_nv headers[] = {
        HEADER(":method", "POST"),
        HEADER(":scheme", "http"),
        HEADER(":authority", "localhost"),
        HEADER(":path", "/podnic.v1.CNI/Call"),
        HEADER("content-type", "application/grpc"),
        HEADER("te", "trailers"),
        HEADER("grpc-timeout", timeout),
    };
    const nghttp2_data_provider body = {.read_callback = supply_request};
    if (nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, NULL, 0) != 0 ||
        nghttp2_submit_request(session, NULL, headers, sizeof headers / sizeof *headers, &body,
                               NULL) < 0) {
        nghttp2_session_del(session);
        return NULL;
    }
    return session;
}

/* Sends what the socket takes, waits for it, and reads what it has. False if the peer is gone. */
static bool pump(nghttp2_session *session, int connection, double seconds)
{
    bool writable = nghttp2_session_send(session) == 0;
    struct pollfd wanted = {connection, POLLIN, 0};
    if (nghttp2_session_want_write(session))
        wanted.events |= POLLOUT;
    if (writable)
        poll(&wanted, 1, (int)(seconds * 1000) + 1);
    /* Even a peer that no longer reads may have left its answer. */
    return nghttp2_session_recv(session) == 0 && writable && nghttp2_session_want_read(session);
}

struct response exchange(int connection, const struct bytes *request, double deadline)
{
    struct stream stream = {
        .connection = connection,
        .request = request,
        .response.status = GRPC_UNAVAILABLE, /* stands if the trailers name none */
    };
    nghttp2_session *session = start_call(&stream, deadline - monotonic_seconds());
    if (!session)
        abandon(&stream, GRPC_RESOURCE_EXHAUSTED, "out of memory");
    while (!stream.finished) {
        double seconds = deadline - monotonic_seconds();
        if (seconds <= 0)
            abandon(&stream, GRPC_DEADLINE_EXCEEDED, "");
        else if (!pump(session, connection, seconds))
            abandon(&stream, GRPC_UNAVAILABLE, "the connection broke during the call");
    }
    nghttp2_session_del(session);
    return stream.response;
}
