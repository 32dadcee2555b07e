/* What the model says, and how it carries on after text that the host supplied. */
#include "sim.h"

#define SPACE " \t\r\n"
#define THINK "<think>"
#define END_THINK "</think>"

/* The last two end a tool's result in formats whose model then goes on in the same turn. */
static const char *const OPENERS[] = {"<|im_start|>assistant\n",
                                      "<｜Assistant｜>",
                                      "<start_of_turn>model\n",
                                      "<|turn>model\n",
                                      "<|start_header_id|>assistant<|end_header_id|>\n\n",
                                      "<|assistant|>",
                                      "<tool_response|>",
                                      "<｜tool▁outputs▁end｜>",
                                      NULL};

static bool starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

static const char *skip_space(const char *text) { return text + strspn(text, SPACE); }

static const char *after_last(const char *text, const char *marker) {
    const char *after = NULL;
    while ((text = strstr(text, marker))) after = text += strlen(marker);
    return after;
}

void choose_reply(Model *model, const Text *settings, const char *prompt) {
    text_set(&model->script, "OK.");
    if (enabled(settings, "echo")) {
        const char *start = after_last(prompt, "[["), *end = start ? strstr(start, "]]") : NULL;
        if (end) {
            model->script.length = 0;
            text_add(&model->script, start, end - start);
        }
        return;
    }
    Text replies = read_control(model, "replies");
    Counters *shared = model->counters;
    int64_t serial = number(&replies, "serial"), count = number(&replies, "count");
    if (atomic_exchange(&shared->script_serial, serial) != serial) shared->script_position = 0;
    if (count) {
        int64_t index = shared->script_position++;
        char key[24];
        snprintf(key, sizeof key, "%lld", (long long)(index < count ? index : count - 1));
        text_set(&model->script, setting(&replies, key));
    }
    free(replies.bytes);
}

/* Skip the start of a think block, and its end if it is empty, unless the script has one too. */
static const char *skip_think(const char *begun, const char *script, const char *open,
                              const char *close) {
    if (!starts_with(skip_space(begun), open) || starts_with(skip_space(script), open)) return begun;
    begun = skip_space(skip_space(begun) + strlen(open));
    if (!starts_with(begun, close) || strstr(script, close)) return begun;
    return skip_space(begun + strlen(close));
}

/* The part of the reply that the prompt already holds. */
const char *reply_begun_in(const char *prompt, const char *script, const char *eos) {
    const char *begun = NULL;
    for (const char *const *opener = OPENERS; *opener; opener++) {
        const char *after = after_last(prompt, *opener);
        if (after && (!begun || after > begun)) begun = after;
    }
    if (!begun || strstr(begun, eos)) return "";
    begun = skip_think(begun, script, THINK, END_THINK);
    return skip_think(begun, script, "<|channel>thought", "<channel|>");
}

/* Where `text` ends in `script` if it starts it, whitespace aside. */
static const char *match_loosely(const char *script, const char *text) {
    for (; *skip_space(text); script++, text++) {
        script = skip_space(script);
        text = skip_space(text);
        if (*script != *text) return NULL;
    }
    return script;
}

/* Where the longest suffix of `text` ends in `script`, whitespace aside. */
static const char *match_suffix(const char *script, const char *text) {
    const char *best = NULL;
    size_t longest = 0, text_length = strlen(text);
    for (size_t end = 1; script[end - 1]; end++) {
        size_t in_script = end, in_text = text_length, matched = 0;
        for (;; in_script--, in_text--, matched++) {
            while (in_script && strchr(SPACE, script[in_script - 1])) in_script--;
            while (in_text && strchr(SPACE, text[in_text - 1])) in_text--;
            if (!in_script || !in_text || script[in_script - 1] != text[in_text - 1]) break;
        }
        if (matched > longest) {
            longest = matched;
            best = script + end;
        }
    }
    return best;
}

/* Move on in the script past `supplied`, never backwards, and say how well it fitted. */
const char *align(Model *model, const char *supplied) {
    const char *script = text_of(&model->script), *rest = script + model->position;
    if (starts_with(rest, supplied)) {
        model->position += strlen(supplied);
        return "exact";
    }
    const char *fit = "whitespace", *next = match_loosely(rest, supplied);
    const char *after_thought = after_last(supplied, END_THINK), *own = strstr(rest, END_THINK);
    if (!next && after_thought) {
        fit = "think";
        if (own) {
            rest = own + strlen(END_THINK);
            next = match_loosely(rest, after_thought);
            if (!next) next = match_suffix(rest, after_thought);
        }
    } else if (!next) {
        fit = "suffix";
        next = match_suffix(rest, supplied);
    }
    if (!next) {
        model->position = model->script.length;
        return "none";
    }
    if (strchr(SPACE, supplied[strlen(supplied) - 1])) next = skip_space(next);
    model->position = next - script;
    return fit;
}
