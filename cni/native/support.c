/* What Python has built in: exceptions, growing byte strings and a clock. */
#include "shim.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

bool fail(struct failure *failure, enum cni_code code, const char *details, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure->message, sizeof failure->message, format, arguments);
    va_end(arguments);
    snprintf(failure->details, sizeof failure->details, "%s", details);
    failure->code = code;
    return false;
}

void append(struct bytes *bytes, const void *data, size_t size)
{
    if (size == 0)
        return;
    if (size > bytes->capacity - bytes->size) {
        bytes->capacity = 2 * (bytes->size + size);
        bytes->data = realloc(bytes->data, bytes->capacity);
        if (!bytes->data) {
            puts("{\"cniVersion\": \"1.1.0\", \"code\": 11, \"msg\": \"out of memory\"}");
            exit(1);
        }
    }
    memcpy(bytes->data + bytes->size, data, size);
    bytes->size += size;
}

double monotonic_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}
