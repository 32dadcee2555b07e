/* A tokenizer that cuts text about where Qwen's does, so that token counts are believable. */
#include "sim.h"

#include <pthread.h>

enum { LONGEST_PIECE = 16, LONGEST_MARKER = 48, BYTE_IDS = 256, FIRST_HASHED_ID = 1 << 16 };

/* These are one token each, but not "special": skip_special_token leaves their text. */
static const char *const ADDED[] = {"<tool_call>", "</tool_call>", "<tool_response>",
                                    "</tool_response>", "<think>", "</think>", NULL};
static const char *const SPECIAL[] = {"<bos>", "<eos>", "<start_of_turn>", "<end_of_turn>",
                                      "<s>", "</s>", NULL};
static const char *const CONTRACTIONS[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d", NULL};

static size_t listed(const char *const *list, const char *text) {
    for (; *list; list++)
        if (!strncmp(text, *list, strlen(*list))) return strlen(*list);
    return 0;
}

/* <|name|> and <｜name｜>, and Gemma 4's <|name> and <name|>. */
static size_t special_length(const char *text) {
    if (*text != '<') return 0;
    size_t end = 1;
    while (end < LONGEST_MARKER && text[end] && !strchr("<> \n", text[end])) end++;
    bool barred = text[1] == '|' || !strncmp(text + 1, "｜", strlen("｜")) || text[end - 1] == '|';
    return text[end] == '>' && end > 2 && barred ? end + 1 : listed(SPECIAL, text);
}

static size_t marker_length(const char *text) {
    if (*text != '<') return 0;
    size_t length = listed(ADDED, text);
    return length ? length : special_length(text);
}

bool is_special(const char *piece, size_t length) { return special_length(piece) == length; }

static bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }
static bool is_newline(char byte) { return byte == '\n' || byte == '\r'; }
static bool is_space(char byte) { return byte == ' ' || byte == '\t' || is_newline(byte); }
static bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

/* Every two-byte character counts as a letter: accented Latin, Greek, Cyrillic. */
static size_t letter_length(const char *text) {
    if ((*text & 0xE0) == 0xC0 && is_continuation(text[1])) return 2;
    return (*text | 0x20) >= 'a' && (*text | 0x20) <= 'z' && !(*text & 0x80);
}

static bool is_punctuation(const char *text) {
    return *text && !(*text & 0x80) && !is_space(*text) && !is_digit(*text) &&
           !letter_length(text) && !marker_length(text);
}

static size_t word_length(const char *text) {
    size_t end = *text == ' ' || *text == '\t' || is_punctuation(text);
    if (!letter_length(text + end)) return 0;
    while (end < LONGEST_PIECE && letter_length(text + end)) end += letter_length(text + end);
    return end;
}

static size_t punctuation_length(const char *text) {
    size_t end = *text == ' ';
    if (!is_punctuation(text + end)) return 0;
    while (end < LONGEST_PIECE && is_punctuation(text + end)) end++;
    while (end < LONGEST_PIECE && is_newline(text[end])) end++;
    return end;
}

static size_t space_length(const char *text) {
    size_t end = 0, after_newline = 0;
    for (; end < LONGEST_PIECE && is_space(text[end]); end++)
        if (is_newline(text[end])) after_newline = end + 1;
    if (after_newline) return after_newline;
    return end > 1 && text[end] && !is_space(text[end]) ? end - 1 : end;
}

/* The length of the first token of a text that is not empty. */
size_t piece_length(const char *text) {
    size_t length;
    if ((length = marker_length(text)) || (length = listed(CONTRACTIONS, text)) ||
        (length = word_length(text)) || (length = punctuation_length(text)) ||
        (length = space_length(text)))
        return length;
    if ((*text & 0xF0) == 0xE0 && is_continuation(text[1]) && is_continuation(text[2])) return 3;
    /* An emoji's four bytes become three tokens. */
    if ((*text & 0xF8) == 0xF0 && is_continuation(text[1])) return 2;
    return 1;
}

bool ends_inside_character(const Text *text) {
    for (size_t back = 1; back <= 3 && back <= text->length; back++) {
        unsigned char byte = text->bytes[text->length - back];
        if (!is_continuation(byte)) return back < (byte >= 0xF0 ? 4u : byte >= 0xE0 ? 3u : byte >= 0xC0 ? 2u : 1u);
    }
    return false;
}

/* The test's tokenizer: ids below 256 are bytes, and the file "vocabulary" lists the rest. */
static int32_t vocabulary_match(const Model *model, const char *text, size_t *length) {
    const Text *words = &model->vocabulary;
    int32_t id = BYTE_IDS, best = (unsigned char)*text;
    *length = 1;
    for (size_t at = 0, size; at < words->length; at += size + 1, id++) {
        size = strlen(words->bytes + at);
        if (size > *length && !strncmp(text, words->bytes + at, size)) {
            best = id;
            *length = size;
        }
    }
    return best;
}

static const char *vocabulary_word(const Model *model, int32_t wanted) {
    const Text *words = &model->vocabulary;
    int32_t id = BYTE_IDS;
    for (size_t at = 0; at < words->length; at += strlen(words->bytes + at) + 1)
        if (id++ == wanted) return words->bytes + at;
    return NULL;
}

/* Other ids are hashes, and so mean the same in a cache file from another process. */
static int32_t hashed_id(const char *piece, size_t length) {
    if (length == 1) return (unsigned char)*piece;
    uint32_t hash = 2166136261u;
    while (length--) hash = (hash ^ (unsigned char)*piece++) * 16777619u;
    return FIRST_HASHED_ID + (hash >> 2);
}

/* Delivered pieces are remembered, because the host may send their ids back. */
typedef struct Known {
    struct Known *next;
    int32_t id;
    char *piece;
} Known;
enum { BUCKETS = 4096 };
static Known *known[BUCKETS];
static pthread_mutex_t known_lock = PTHREAD_MUTEX_INITIALIZER;

static const char *recall(int32_t id, const char *piece_to_learn, size_t length) {
    pthread_mutex_lock(&known_lock);
    Known **bucket = &known[(uint32_t)id % BUCKETS], *entry = *bucket;
    while (entry && entry->id != id) entry = entry->next;
    if (!entry && piece_to_learn) {
        entry = malloc(sizeof *entry);
        *entry = (Known){*bucket, id, strndup(piece_to_learn, length)};
        *bucket = entry;
    }
    pthread_mutex_unlock(&known_lock);
    return entry ? entry->piece : NULL;
}

int32_t piece_id(const Model *model, const char *piece, size_t length) {
    size_t matched;
    int32_t id = vocabulary_match(model, piece, &matched);
    if (matched == length) return id;
    id = hashed_id(piece, length);
    recall(id, piece, length);
    return id;
}

/* With the test's tokenizer, text and its ids are the same prompt, as on a board. */
void tokenize(const Model *model, const char *text, Ids *ids) {
    for (size_t length; *text; text += length) {
        if (model->vocabulary.length) {
            ids_add(ids, vocabulary_match(model, text, &length));
        } else {
            length = piece_length(text);
            ids_add(ids, hashed_id(text, length));
        }
    }
}

bool detokenize(const Model *model, const int32_t *ids, size_t count, Text *text) {
    for (size_t i = 0; i < count; i++) {
        char byte[2] = {(char)ids[i], 0};
        const char *piece = ids[i] < 0                 ? NULL
                            : ids[i] == 0              ? "␀" /* a NUL would end the C string */
                            : ids[i] < BYTE_IDS        ? byte
                            : ids[i] < FIRST_HASHED_ID ? vocabulary_word(model, ids[i])
                                                       : recall(ids[i], NULL, 0);
        if (!piece) return false;
        text_append(text, piece);
    }
    return true;
}
