/* The one cache slot, and its files: a header, then the prompt's ids. */
#include "sim.h"

typedef struct {
    char magic[8];
    uint64_t count, checksum;
} Header;

static const char MAGIC[8] = "SIMCACHE";

static uint64_t checksum(const void *data, size_t size) {
    uint64_t sum = 0;
    for (const unsigned char *byte = data; size--; byte++) sum = sum * 131 + *byte;
    return sum;
}

void empty_cache(Model *model) {
    model->reusable.count = model->cache_size = 0;
    model->seeded = model->has_history = false;
}

/* False if the run should fail. */
bool save_cache(const Model *model, const Text *settings, const char *path) {
    bool truncated = setting_is(settings, "save_fails", "truncated");
    FILE *file = path && (truncated || !enabled(settings, "save_fails")) ? fopen(path, "we") : NULL;
    if (!file) {
        log_error("E rkllm: failed to save prompt cache");
        return !setting_is(settings, "save_fails", "error");
    }
    size_t size = model->reusable.count * sizeof(int32_t);
    Header header = {.count = model->reusable.count, .checksum = checksum(model->reusable.ids, size)};
    memcpy(header.magic, MAGIC, sizeof MAGIC);
    fwrite(&header, sizeof header, 1, file);
    fwrite(model->reusable.ids, 1, truncated ? size / 2 : size, file);
    for (size_t padding = number(settings, "cache_padding"); padding && !truncated; padding--)
        fputc(0, file);
    fclose(file);
    return true;
}

static bool is_whole(const Text *file) {
    if (file->length < sizeof(Header)) return false;
    const Header *header = (const Header *)file->bytes;
    return !memcmp(header->magic, MAGIC, sizeof MAGIC) &&
           header->count <= (file->length - sizeof(Header)) / sizeof(int32_t) &&
           header->checksum == checksum(header + 1, header->count * sizeof(int32_t));
}

EXPORT int rkllm_load_prompt_cache(Model *model, const char *path) {
    Text settings = read_control(model, "settings"), file = read_file(path), event = {0};
    bool whole = is_whole(&file), loads = whole && !enabled(&settings, "load_fails");
    if (SIM_ABI < ABI_1_2 && model->file_loaded) loads = false; /* it wants a release first */
    bool crashes = (model->aborted_since_clear && enabled(&settings, "load_after_abort_crashes")) ||
                   (file.bytes && !whole && enabled(&settings, "damaged_cache_crashes"));
    event_begin(&event, model, "load_cache");
    event_string(&event, "path", path);
    event_bool(&event, "loaded", loads && !crashes);
    event_write(&event, model, &settings);
    if (crashes) crash();
    if (loads) {
        const Header *header = (const Header *)file.bytes;
        empty_cache(model);
        for (size_t i = 0; i < header->count; i++)
            ids_add(&model->reusable, ((const int32_t *)(header + 1))[i]);
        model->cache_size = header->count;
        model->seeded = model->file_loaded = true;
        model->counters->loads++;
        sleep_ms(number(&settings, "load_ms"));
    } else {
        log_error("E rkllm: failed to load prompt cache");
    }
    free(settings.bytes);
    free(file.bytes);
    return loads ? 0 : -1;
}

EXPORT int rkllm_release_prompt_cache(Model *model) {
    Text settings = read_control(model, "settings"), event = {0};
    event_begin(&event, model, "release_cache");
    event_write(&event, model, &settings);
    if (model->seeded) empty_cache(model);
    model->file_loaded = false;
    free(settings.bytes);
    return 0;
}

#if SIM_ABI >= ABI_1_2_0
#if SIM_ABI >= ABI_1_2
EXPORT int rkllm_clear_kv_cache(Model *model, int keep_system, const int *start, const int *end) {
#else
EXPORT int rkllm_clear_kv_cache(Model *model, int keep_system) {
    const int *start = NULL, *end = NULL;
#endif
    Text settings = read_control(model, "settings"), event = {0};
    bool ranged = start && end;
    event_begin(&event, model, "clear");
    event_bool(&event, "keep_system", keep_system);
    event_bool(&event, "ranged", ranged);
    event_bool(&event, "paused", model->paused);
    event_write(&event, model, &settings);
    int code = 0;
    if (!ranged) {
        empty_cache(model);
        model->aborted_since_clear = false;
        model->paused &= enabled(&settings, "clear_keeps_pause");
    } else if (model->paused && *start >= 0 && *start <= *end && (size_t)*end <= model->cache_size) {
        model->cache_size -= *end - *start;
        if (model->reusable.count > (size_t)*start) model->reusable.count = *start;
    } else {
        log_error("E rkllm: a range can be cleared only while paused");
        code = -1;
    }
    free(settings.bytes);
    return code;
}
#endif

#if SIM_ABI >= ABI_1_2
EXPORT int rkllm_get_kv_cache_size(Model *model, int *sizes) {
    Text settings = read_control(model, "settings"), event = {0};
    bool fails = enabled(&settings, "cache_size_fails");
    event_begin(&event, model, "cache_size");
    event_number(&event, "size", model->cache_size);
    event_write(&event, model, &settings);
    if (!fails) sizes[0] = model->cache_size;
    free(settings.bytes);
    return fails ? -1 : 0;
}
#endif
