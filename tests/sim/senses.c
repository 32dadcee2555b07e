/* Rows in and out: images as input, and the last hidden layer as output. */
#include "sim.h"

#include <limits.h>
#include <math.h>

/* Column c of token t is 1 + (id * (c + 1) + t) mod 17. The caller frees the values. */
Rows hidden_rows(const Text *settings, const Ids *tokens, bool stale) {
    int width = number(settings, "row_width");
    if (setting_is(settings, "bad_rows", "none")) return (Rows){0};
    float *values = calloc(tokens->count * width, sizeof *values);
    /* Without a clear, boards give zeros from the second input on. */
    bool zeros = stale || setting_is(settings, "bad_rows", "zero");
    for (size_t t = 0; t < tokens->count && !zeros; t++)
        for (int c = 0; c < width; c++)
            values[t * width + c] = 1 + ((int64_t)tokens->ids[t] * (c + 1) + t) % 17;
    if (setting_is(settings, "bad_rows", "nan")) values[tokens->count * width - 1] = NAN;
    return (Rows){values, width, tokens->count};
}

#if SIM_ABI >= ABI_1_2
static size_t count_tokens(const Model *model, const Text *text) {
    Ids ids = {0};
    tokenize(model, text_of(text), &ids);
    free(ids.ids);
    return ids.count;
}

/* The simulated encoder starts an image's rows with the red, green and blue of its centre. */
static const char *colour_of(const float *rows) {
    return rows[0] > rows[1] && rows[0] > rows[2] ? "Red." : rows[2] > rows[1] ? "Blue." : "Green.";
}

static void keep_rows(const Model *model, const float *rows, size_t count) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/rows", model->folder);
    FILE *file = fopen(path, "we");
    if (!file) return;
    fwrite(rows, sizeof *rows, count, file);
    fclose(file);
}

/* Like the runtime, it is not told the buffer's size, and reads as much as the model needs. */
bool read_images(Model *model, const Text *settings, const Input *input, Images *images, Text *event) {
#if SIM_ABI == ABI_1_3
    const char *tags[] = {input->images.start, input->images.end, input->images.content};
#else
    char **tags = model->image_tags;
#endif
    if (!input->images.prompt || !input->images.rows || !tags[0] || !tags[1] || !tags[2]) return false;
    size_t found = 0;
    const char *rest = input->images.prompt;
    for (const char *place; (place = strstr(rest, "<image>")); rest = place + strlen("<image>")) {
        text_add(&images->prompt, rest, place - rest);
        text_append(&images->prompt, tags[0]);
        images->last_token = count_tokens(model, &images->prompt);
        if (!found++) images->first_token = images->last_token;
        for (size_t i = 0; i < input->images.tokens; i++) text_append(&images->prompt, tags[2]);
        text_append(&images->prompt, tags[1]);
    }
    text_append(&images->prompt, rest);
    event_number(event, "images", input->images.count);
    event_number(event, "image_tokens", input->images.tokens);
    event_number(event, "image_width", input->images.width);
    event_number(event, "image_height", input->images.height);
    event_string(event, "expanded", text_of(&images->prompt));
    if (!found || found != input->images.count || strstr(input->images.prompt, "<video>")) return false;
    size_t each = input->images.tokens * number(settings, "row_width") * number(settings, "image_outputs");
    keep_rows(model, input->images.rows, each * found);
    images->colour = colour_of(input->images.rows + each * (found - 1));
    return true;
}
#else
bool read_images(Model *model, const Text *settings, const Input *input, Images *images, Text *event) {
    (void)model, (void)settings, (void)input, (void)images, (void)event;
    return false;
}
#endif
