/* The shim's entry point. */
#include "shim.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LATEST_VERSION "1.1.0"
#define STATUS_TIMEOUT 10.0

static json_t *new_document(const json_t *network)
{
    json_t *version = json_object_get(network, "cniVersion");
    if (json_string_length(version) == 0)
        version = json_string(LATEST_VERSION);
    return json_pack("{sO}", "cniVersion", version);
}

static void print_document(const json_t *document)
{
    json_dumpf(document, stdout, 0);
    putchar('\n');
}

/* Details may quote bad input, or be cut inside a character. JSON takes only UTF-8. */
static json_t *lenient_string(char *text)
{
    json_t *string = json_string(text);
    if (string)
        return string;
    for (char *byte = text; *byte; byte++)
        if (*byte & 0x80)
            *byte = '?';
    return json_string(text);
}

static int report(const json_t *network, struct failure *failure)
{
    json_t *document = new_document(network);
    json_object_set_new(document, "code", json_integer(failure->code));
    json_object_set_new(document, "msg", lenient_string(failure->message));
    if (*failure->details)
        json_object_set_new(document, "details", lenient_string(failure->details));
    print_document(document);
    return 1;
}

static int report_versions(void)
{
    struct bytes text = {0};
    struct failure ignored;
    json_t *network = NULL;
    if (!isatty(STDIN_FILENO) && config_read(&text, MAX_CONFIG_BYTES, &ignored))
        config_parse(&text, &network, &ignored);
    json_t *document = new_document(network);
    json_object_set_new(document, "supportedVersions",
                        json_pack("[sssss]", "0.3.0", "0.3.1", "0.4.0", "1.0.0", LATEST_VERSION));
    print_document(document);
    return 0;
}

static int forward(const char *command)
{
    bool is_status = strcmp(command, "STATUS") == 0, is_del = strcmp(command, "DEL") == 0;
    struct bytes text = {0};
    struct reply reply = {0};
    struct failure failure;
    json_t *network = NULL;
    const char *path;
    double timeout;

    if (!config_read(&text, is_del ? MAX_DEL_BYTES : MAX_CONFIG_BYTES, &failure) ||
        !(is_del ? config_for_del(&text, &network, &failure)
                 : config_parse(&text, &network, &failure)) ||
        !config_socket_path(network, &path, &failure) ||
        !config_timeout_seconds(network, &timeout, &failure))
        return report(network, &failure);
    if (is_status && timeout > STATUS_TIMEOUT)
        timeout = STATUS_TIMEOUT;
    if (!call(path, &text, timeout, !is_status, &reply, &failure)) {
        if (is_status)
            failure.code = NOT_SERVING;
        return report(network, &failure);
    }
    if (reply.size)
        fwrite(reply.output, 1, reply.size, stdout);
    return reply.exit_code >= 0 && reply.exit_code <= 255 ? reply.exit_code : 1;
}

static int run(const char *command)
{
    if (!command || !*command) {
        struct failure failure;
        fail(&failure, INVALID_ENVIRONMENT, "",
             "CNI_COMMAND is not set: this is podnic's CNI plugin, for a container runtime "
             "to call");
        return report(NULL, &failure);
    }
    if (strcmp(command, "VERSION") == 0)
        return report_versions();
    return forward(command);
}

int main(void)
{
    signal(SIGPIPE, SIG_IGN);
    int exit_code = run(getenv("CNI_COMMAND"));
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fprintf(stderr, "podnic: cannot write the result: %s\n", strerror(errno));
        return 1;
    }
    return exit_code;
}
