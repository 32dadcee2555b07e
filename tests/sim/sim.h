/* A simulated librkllmrt.so, for tests alone. docs/runtime.md is what it imitates, and
 * tests/support/simulator.py drives it and lists its settings. */
#pragma once
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "abi.h"

#define EXPORT __attribute__((visibility("default")))

/* Growing arrays. A Text is always followed by a NUL, once anything was added. */
typedef struct {
    char *bytes;
    size_t length, capacity;
} Text;

typedef struct {
    int32_t *ids;
    size_t count, capacity;
} Ids;

/* Mapped from the file "counters". The order is that of COUNTERS in simulator.py. */
typedef struct {
    _Atomic int64_t runs, delivered, prefilled, loads, aborts, overlapped, shifted;
    _Atomic int64_t event_serial, script_serial, script_position;
} Counters;

typedef struct {
    char *folder;
    Counters *counters;
    ResultCallback callback;
    void *callback_userdata;
    SamplingParam sampling;
    int context, max_new_tokens;
    bool skip_special, rejected, wrong_layout;
    Text vocabulary; /* empty unless the test wrote a tokenizer */

    bool raw;
    Text system, tools;

    Ids reusable;      /* the previous prompt, or a loaded cache file */
    size_t cache_size; /* tokens in the cache */
    bool seeded, file_loaded, has_saved, aborted_since_clear, has_history;
    int keep_history;

    Text script;     /* the reply being given */
    size_t position; /* how much of it is in the cache */
    Text pending;    /* bytes of a character that is not whole yet */
    bool paused;

    char *image_tags[3];  /* start, end and content, where init takes them */
    const char *last_seen; /* the colour of the last image in the cache */

    atomic_bool running, abort_requested;
} Model;

/* control.c: the files through which a test steers and watches */
void text_add(Text *text, const char *bytes, size_t length);
void text_append(Text *text, const char *string);
void text_set(Text *text, const char *string);
const char *text_of(const Text *text);
void ids_add(Ids *list, int32_t id);
Text read_file(const char *path);
Text read_control(const Model *model, const char *name);
const char *setting(const Text *settings, const char *key);
bool enabled(const Text *settings, const char *key);
bool setting_is(const Text *settings, const char *key, const char *value);
double number(const Text *settings, const char *key);
bool enabled_now(const Model *model, const char *key);
Counters *map_counters(const Model *model);
int64_t event_begin(Text *event, Model *model, const char *call);
void event_amend(Text *event, int64_t serial);
void event_string(Text *event, const char *key, const char *value);
void event_number(Text *event, const char *key, double value);
void event_bool(Text *event, const char *key, bool value);
void event_sampling(Text *event, const SamplingParam *sampling, int max_tokens);
void event_write(Text *event, const Model *model, const Text *settings);
void log_error(const char *format, ...) __attribute__((format(printf, 1, 2)));
double now_ms(void);
void sleep_ms(double milliseconds);
_Noreturn void crash(void);

/* tokens.c */
size_t piece_length(const char *text);
bool is_special(const char *piece, size_t length);
bool ends_inside_character(const Text *text);
int32_t piece_id(const Model *model, const char *piece, size_t length);
void tokenize(const Model *model, const char *text, Ids *ids);
bool detokenize(const Model *model, const int32_t *ids, size_t count, Text *text);

/* script.c */
void choose_reply(Model *model, const Text *settings, const char *prompt);
const char *reply_begun_in(const char *prompt, const char *script, const char *eos);
const char *align(Model *model, const char *supplied);

/* senses.c */
Rows hidden_rows(const Text *settings, const Ids *tokens, bool stale);
typedef struct {
    Text prompt;        /* with each <image> written out */
    size_t first_token; /* of the first image */
    size_t last_token;  /* of the last */
    const char *colour; /* of the last */
} Images;
bool read_images(Model *model, const Text *settings, const Input *input, Images *images, Text *event);

/* cache.c */
bool save_cache(const Model *model, const Text *settings, const char *path);
void empty_cache(Model *model);
