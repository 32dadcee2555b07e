/* A simulated librknnrt.so, for tests alone. It shares the control files of the simulated
 * librkllmrt.so, and tests/support/encoder.py drives it.
 *
 * Its model file is one line: "RKNN width height tokens row_width outputs layout". */
#include "../sim.h"

#include <limits.h>
#include <math.h>

enum { FAIL = -1, PARAM_INVALID = -5, MODEL_INVALID = -6, INPUT_INVALID = -8 };
enum { QUERY_COUNTS, QUERY_INPUT, QUERY_OUTPUT };
enum { NCHW, NHWC, UINT8 = 3 };

typedef struct {
    uint32_t index, n_dims, dims[16];
    char name[256];
    uint32_t n_elems, size;
    int fmt;
    uint8_t rest[36];
} Attribute;

typedef struct {
    uint32_t index;
    const uint8_t *buf;
    uint32_t size;
    uint8_t pass_through;
    int type, fmt;
} TensorIn;

typedef struct {
    uint8_t want_float, is_prealloc;
    uint32_t index;
    float *buf;
    uint32_t size;
} TensorOut;

_Static_assert(sizeof(Attribute) == 376 && sizeof(TensorIn) == 32 && sizeof(TensorOut) == 24,
               "the sizes measured from the vendor's header");

typedef struct {
    Model control;
    uint32_t width, height, tokens, row_width, outputs, layout;
    uint8_t centre[3];
    bool has_input, has_run;
} Encoder;

static void record(Encoder *encoder, const char *call, const char *key, double value) {
    Text settings = read_control(&encoder->control, "settings"), event = {0};
    event_begin(&event, &encoder->control, call);
    event_number(&event, key, value);
    event_write(&event, &encoder->control, &settings);
    free(settings.bytes);
}

static bool fails(const Encoder *encoder, const char *how) {
    Text settings = read_control(&encoder->control, "settings");
    bool chosen = setting_is(&settings, "encoder_fails", how);
    free(settings.bytes);
    return chosen;
}

EXPORT int rknn_init(Encoder **context, const char *path, uint32_t size, uint32_t flags, void *extend) {
    if (size || flags || extend) return PARAM_INVALID;
    Encoder *e = calloc(1, sizeof *e);
    Text file = read_file(path);
    int fields = sscanf(text_of(&file), "RKNN %u %u %u %u %u %u", &e->width, &e->height, &e->tokens,
                        &e->row_width, &e->outputs, &e->layout);
    free(file.bytes);
    if (fields != 6) {
        free(e);
        log_error("E RKNN: [09:12:03.114] invalid RKNN_MAGIC!");
        return MODEL_INVALID;
    }
    const char *folder = getenv("RKLLM_SIM_DIR");
    e->control.folder = strdup(folder ? folder : "");
    e->control.counters = map_counters(&e->control);
    record(e, "rknn_init", "outputs", e->outputs);
    *context = e;
    return 0;
}

EXPORT int rknn_destroy(Encoder *encoder) {
    record(encoder, "rknn_destroy", "outputs", encoder->outputs);
    free(encoder->control.folder);
    free(encoder);
    return 0;
}

EXPORT int rknn_set_core_mask(Encoder *encoder, int mask) {
    record(encoder, "rknn_set_core_mask", "mask", mask);
    return 0;
}

EXPORT int rknn_query(const Encoder *e, int command, void *answer, uint32_t size) {
    if (command == QUERY_COUNTS && size == 8) {
        memcpy(answer, (uint32_t[]){1, e->outputs}, size);
        return 0;
    }
    Attribute *tensor = answer;
    if (size != sizeof *tensor || tensor->index >= (command == QUERY_INPUT ? 1 : e->outputs))
        return PARAM_INVALID;
    /* Both ways of stating each shape occur in published files. */
    if (command == QUERY_INPUT && e->layout == NCHW)
        *tensor = (Attribute){.n_dims = 4, .dims = {1, 3, e->height, e->width}, .fmt = NCHW};
    else if (command == QUERY_INPUT)
        *tensor = (Attribute){.n_dims = 4, .dims = {1, e->height, e->width, 3}, .fmt = NHWC};
    else if (e->layout == NCHW)
        *tensor = (Attribute){.n_dims = 3, .dims = {1, e->tokens, e->row_width}};
    else
        *tensor = (Attribute){.n_dims = 2, .dims = {e->tokens, e->row_width}};
    return 0;
}

EXPORT int rknn_inputs_set(Encoder *e, uint32_t count, const TensorIn *input) {
    if (count != 1 || input->index || input->pass_through || input->type != UINT8 ||
        input->fmt != NHWC || input->size != e->width * e->height * 3)
        return INPUT_INVALID;
    memcpy(e->centre, input->buf + (e->height / 2 * e->width + e->width / 2) * 3, 3);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/pixels", e->control.folder);
    FILE *file = fopen(path, "we");
    if (file) {
        fwrite(input->buf, 1, input->size, file);
        fclose(file);
    }
    e->has_input = true;
    return 0;
}

EXPORT int rknn_run(Encoder *encoder, void *extend) {
    record(encoder, "rknn_run", "outputs", encoder->outputs);
    encoder->has_run = encoder->has_input && !extend && !fails(encoder, "run");
    return encoder->has_run ? 0 : FAIL;
}

/* Column c of token t in output o is centre[c mod 3] + 256 * (c / 3 + 8 * (t + tokens * o)). */
EXPORT int rknn_outputs_get(Encoder *e, uint32_t count, TensorOut *outputs, void *extend) {
    if (!e->has_run || count > e->outputs || extend) return PARAM_INVALID;
    for (TensorOut *output = outputs; output < outputs + count; output++) {
        if (!output->want_float || output->is_prealloc) return PARAM_INVALID;
        output->size = e->tokens * e->row_width * sizeof(float);
        output->buf = malloc(output->size);
        for (uint32_t t = 0; t < e->tokens; t++)
            for (uint32_t c = 0; c < e->row_width; c++)
                output->buf[t * e->row_width + c] =
                    e->centre[c % 3] + 256.0f * (c / 3 + 8 * (t + e->tokens * output->index));
        if (fails(e, "nan")) output->buf[0] = NAN;
        if (fails(e, "short")) output->size /= 2;
    }
    return 0;
}

EXPORT int rknn_outputs_release(Encoder *encoder, uint32_t count, TensorOut *outputs) {
    record(encoder, "rknn_outputs_release", "outputs", count);
    for (uint32_t i = 0; i < count; i++) free(outputs[i].buf);
    return 0;
}
