/* Settings come in, and events go out, through files in $RKLLM_SIM_DIR. */
#include "sim.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

void text_add(Text *text, const char *bytes, size_t length) {
    if (text->length + length + 1 > text->capacity) {
        text->capacity = 2 * (text->length + length + 1);
        text->bytes = realloc(text->bytes, text->capacity);
    }
    memcpy(text->bytes + text->length, bytes, length);
    text->length += length;
    text->bytes[text->length] = 0;
}

void text_append(Text *text, const char *string) { text_add(text, string, strlen(string)); }

void text_set(Text *text, const char *string) {
    text->length = 0;
    text_append(text, string);
}

const char *text_of(const Text *text) { return text->bytes ? text->bytes : ""; }

void ids_add(Ids *list, int32_t id) {
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 64;
        list->ids = realloc(list->ids, list->capacity * sizeof id);
    }
    list->ids[list->count++] = id;
}

Text read_file(const char *path) {
    Text content = {0};
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return content;
    char block[4096];
    for (ssize_t got; (got = read(file, block, sizeof block)) > 0;) text_add(&content, block, got);
    close(file);
    return content;
}

static int open_control(const Model *model, const char *name, int flags) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", model->folder, name);
    return *model->folder ? open(path, flags | O_CLOEXEC) : -1;
}

Text read_control(const Model *model, const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", model->folder, name);
    return *model->folder ? read_file(path) : (Text){0};
}

/* A control file is a run of NUL-terminated "key=value". What is off is absent. */
const char *setting(const Text *settings, const char *key) {
    size_t length = strlen(key);
    for (size_t at = 0; at < settings->length; at += strlen(settings->bytes + at) + 1) {
        const char *entry = settings->bytes + at;
        if (!strncmp(entry, key, length) && entry[length] == '=') return entry + length + 1;
    }
    return "";
}

bool enabled(const Text *settings, const char *key) { return *setting(settings, key); }

bool setting_is(const Text *settings, const char *key, const char *value) {
    return !strcmp(setting(settings, key), value);
}

double number(const Text *settings, const char *key) { return atof(setting(settings, key)); }

bool enabled_now(const Model *model, const char *key) {
    Text settings = read_control(model, "settings");
    bool on = enabled(&settings, key);
    free(settings.bytes);
    return on;
}

Counters *map_counters(const Model *model) {
    int file = open_control(model, "counters", O_RDWR);
    int flags = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    Counters *counters = mmap(NULL, sizeof(Counters), PROT_READ | PROT_WRITE, flags, file, 0);
    if (file >= 0) close(file);
    return counters;
}

/* A later line with the same serial adds to an event: that is how a run ends. */
void event_amend(Text *event, int64_t serial) {
    char start[48];
    snprintf(start, sizeof start, "{\"serial\":%lld", (long long)serial);
    text_set(event, start);
}

int64_t event_begin(Text *event, Model *model, const char *call) {
    int64_t serial = ++model->counters->event_serial;
    bool overlapped = model->running && strcmp(call, "abort");
    model->counters->overlapped += overlapped;
    event_amend(event, serial);
    event_string(event, "call", call);
    event_number(event, "time", now_ms() / 1000);
    event_number(event, "pid", getpid());
    event_bool(event, "overlapped", overlapped);
    return serial;
}

static void event_raw(Text *event, const char *key, const char *json) {
    text_append(event, ",\"");
    text_append(event, key);
    text_append(event, "\":");
    text_append(event, json);
}

void event_string(Text *event, const char *key, const char *value) {
    event_raw(event, key, value ? "\"" : "null");
    if (!value) return;
    for (; *value; value++) {
        if ((unsigned char)*value < ' ' || *value == '"' || *value == '\\') {
            char escape[8];
            snprintf(escape, sizeof escape, "\\u%04x", (unsigned char)*value);
            text_append(event, escape);
        } else {
            text_add(event, value, 1);
        }
    }
    text_append(event, "\"");
}

void event_number(Text *event, const char *key, double value) {
    char digits[32];
    snprintf(digits, sizeof digits, "%.14g", value);
    event_raw(event, key, digits);
}

void event_bool(Text *event, const char *key, bool value) {
    event_raw(event, key, value ? "true" : "false");
}

void event_sampling(Text *event, const SamplingParam *sampling, int max_tokens) {
    char json[320];
    snprintf(json, sizeof json,
             "{\"max_tokens\":%d,\"temperature\":%g,\"top_p\":%g,\"top_k\":%d,"
             "\"repeat_penalty\":%g,\"frequency_penalty\":%g,\"presence_penalty\":%g}",
             max_tokens, sampling->temperature, sampling->top_p, sampling->top_k,
             sampling->repeat_penalty, sampling->frequency_penalty, sampling->presence_penalty);
    event_raw(event, "sampling", json);
}

/* One write to a file in append mode, so that threads never mix their lines. */
void event_write(Text *event, const Model *model, const Text *settings) {
    text_append(event, "}\n");
    int file = enabled(settings, "record") ? open_control(model, "events", O_WRONLY | O_APPEND) : -1;
    if (file >= 0) {
        if (write(file, event->bytes, event->length) < 0) perror("simulator: events");
        close(file);
    }
    free(event->bytes);
    *event = (Text){0};
}

/* An error's text goes to stderr, and its newline to stdout. */
void log_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    printf("\n");
}

double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

void sleep_ms(double milliseconds) {
    if (milliseconds <= 0) return;
    int64_t nanoseconds = milliseconds * 1e6;
    struct timespec left = {nanoseconds / 1000000000, nanoseconds % 1000000000};
    while (nanosleep(&left, &left)) continue;
}

_Noreturn void crash(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    raise(SIGSEGV);
    abort();
}
