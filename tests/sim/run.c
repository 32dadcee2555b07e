/* One run: take the input, prefill it, then deliver the script a token at a time. */
#include "sim.h"

#include <pthread.h>

enum { CONTEXT_MARGIN = 4, LONGEST_CONTEXT_OF_1_1 = 4096, OPERATIONS_A_TOKEN = 30 };
enum { LOGITS_WIDTH = 32000 };

/* What a model says once its state is no longer the prompt's. */
#define NONSENSE "zzz qqq zzz"
#define RAMBLING " and so on"

typedef struct {
    Model *model;
    Text settings, input, said;
    Ids tokens;
    Images images;
    void *userdata;
    const char *role, *eos, *save_to, *ended, *aligned;
    int max_tokens, keep_history;
    size_t prefilled, cached, delivered;
    bool thinking, by_id, resumed, lost, bos, shifted, leaked, poisoned, wants_rows, freed_rows;
    bool wants_logits;
    double prefill_ms;
} Run;

static bool fault(const Run *run, const char *key) { return enabled(&run->settings, key); }

static bool is_json_array(const char *text) {
    text += strspn(text, " \n");
    const char *end = strrchr(text, ']');
    return *text == '[' && end && !end[1 + strspn(end + 1, " \n")];
}

/* In the runtime's own template, the input is one turn. */
static void tokenize_turn(Run *run, const char *text) {
    const Model *model = run->model;
    const char *parts[] = {"<|im_start|>system\n", text_of(&model->system), text_of(&model->tools),
                           "<|im_end|>\n<|im_start|>user\n", text,
                           "<|im_end|>\n<|im_start|>assistant\n"};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) tokenize(model, parts[i], &run->tokens);
}

static bool read_input(Run *run, const Input *input, Text *event) {
    Model *model = run->model;
    if (input->input_type == INPUT_TOKEN) {
        for (size_t i = 0; i < input->tokens.count; i++) ids_add(&run->tokens, input->tokens.ids[i]);
        return detokenize(model, input->tokens.ids, input->tokens.count, &run->input);
    }
    bool with_images = input->input_type == INPUT_MULTIMODAL;
    if ((input->input_type != INPUT_PROMPT && !with_images) || !input->prompt) return false;
    text_set(&run->input, input->prompt);
    if (with_images && !read_images(model, &run->settings, input, &run->images, event)) return false;
    const char *text = with_images ? text_of(&run->images.prompt) : input->prompt;
    run->bos = fault(run, "adds_bos") && (*input->prompt || !run->resumed);
    if (run->bos) tokenize(model, setting(&run->settings, "bos"), &run->tokens);
    if (!model->raw && fault(run, "no_template"))
        log_error("E rkllm: Chat template auto-parsing failed: please configure it via "
                  "rkllm_set_chat_template.");
    if (model->raw || run->resumed || fault(run, "no_template"))
        tokenize(model, text, &run->tokens);
    else
        tokenize_turn(run, text);
    return !run->role || strcmp(run->role, "tool") || is_json_array(input->prompt);
}

static void reuse_prefix(Run *run) {
    Model *model = run->model;
    bool automatic = SIM_ABI >= ABI_1_2_0 && !fault(run, "no_prefix_reuse");
    if (!run->keep_history && (model->seeded || automatic) &&
        !(run->wants_logits && setting_is(&run->settings, "logits", "no_reuse")) &&
        !(run->by_id && fault(run, "no_token_reuse"))) {
        /* The last token is always computed again: its logits are needed. */
        while (run->cached + 1 < run->tokens.count && run->cached < model->reusable.count &&
               run->tokens.ids[run->cached] == model->reusable.ids[run->cached])
            run->cached++;
    }
    if (run->images.colour) {
        /* 1.2 stops at the first image. 1.3 goes on, and here compares nothing but the ids. */
        if (SIM_ABI == ABI_1_2 && run->cached > run->images.first_token)
            run->cached = run->images.first_token;
        if (run->cached <= run->images.last_token || !model->last_seen)
            model->last_seen = run->images.colour;
    }
    model->reusable.count = 0;
    for (size_t i = 0; i < run->tokens.count; i++) ids_add(&model->reusable, run->tokens.ids[i]);
    if (!run->keep_history && !run->leaked) model->cache_size = 0;
    model->cache_size += run->tokens.count;
    model->seeded = false;
}

static void begin_reply(Run *run) {
    Model *model = run->model;
    const char *prompt = text_of(&run->input);
    run->poisoned = model->aborted_since_clear && fault(run, "abort_poisons_cache");
    run->leaked = model->has_history && model->keep_history != run->keep_history &&
                  fault(run, "history_leaks");
    reuse_prefix(run);
    model->has_history = true;
    model->keep_history = run->keep_history;
    model->position = 0;
    text_set(&model->pending, "");
    if (run->leaked) return; /* the earlier conversation's reply comes again */
    if (run->poisoned || run->lost) {
        text_set(&model->script, NONSENSE);
    } else if (model->raw && setting_is(&run->settings, "raw_fails", "empty")) {
        text_set(&model->script, "");
    } else if (run->wants_rows) {
        text_set(&model->script, "");
    } else if (run->images.colour && fault(run, "names_colour")) {
        text_set(&model->script, model->last_seen);
    } else if (run->save_to) {
        /* Snapshots are made at idle moments: taking a scripted reply would make tests race. */
        text_set(&model->script, "OK.");
    } else {
        choose_reply(model, &run->settings, prompt);
        if (model->raw)
            run->aligned = align(model, reply_begun_in(prompt, text_of(&model->script), run->eos));
    }
}

static void resume_reply(Run *run) {
    Model *model = run->model;
    model->cache_size += run->tokens.count;
    if (fault(run, "resume_loses_prefix")) model->reusable.count = 0;
    if (run->input.length) text_set(&model->pending, "");
    run->aligned = align(model, text_of(&run->input));
}

static bool prefill(Run *run) {
    Model *model = run->model;
    int room = model->context - CONTEXT_MARGIN;
    if (run->tokens.count > (size_t)room) {
        log_error("E rkllm: prompt gather than max context (prompt: %zu tokens, max context: %d)",
               run->tokens.count, room);
        run->ended = "overflow";
        return false;
    }
    if (SIM_ABI == ABI_1_1 && model->context > LONGEST_CONTEXT_OF_1_1)
        log_error("E RKNN: [10:02:11.408] meet unkown shape");
    if (run->resumed)
        resume_reply(run);
    else
        begin_reply(run);
    run->prefilled = run->tokens.count - run->cached;
    model->counters->prefilled += run->prefilled;
    double start = now_ms();
    /* No abort cuts this short. */
    sleep_ms(number(&run->settings, "run_ms") + run->prefilled * number(&run->settings, "prefill_ms"));
    run->prefill_ms = now_ms() - start;
    model->has_saved |= run->save_to != NULL;
    if (run->save_to && !save_cache(model, &run->settings, run->save_to)) run->ended = "error";
    return !run->ended;
}

/* Before 1.2.1 a callback returns nothing. */
static int call_back(const Run *run, Result *result, int state) {
#if SIM_ABI >= ABI_1_2
    return run->model->callback(result, run->userdata, state);
#else
    run->model->callback(result, run->userdata, state);
    return 0;
#endif
}

/* True if the NPU failed on the next token. The run goes on all the same. */
static bool npu_fails(const Run *run) {
    if (!fault(run, "npu_fails") || run->delivered < number(&run->settings, "npu_fails_after"))
        return false;
    for (int i = 0; i < OPERATIONS_A_TOKEN; i++) {
        if (setting_is(&run->settings, "npu_fails", "matmul"))
            log_error("E rkllm: matmul(w8a8) run failed");
        else
            log_error("E RKNN: [14:38:08.%03d] failed to submit!, op id: %d, op name: MatMul", i, i);
    }
    return true;
}

/* True if the host asked for a pause. */
static bool deliver(Run *run, int32_t id, const char *piece, size_t length) {
    Model *model = run->model;
    bool blank = model->skip_special && is_special(piece, length);
    if (!blank) text_add(&model->pending, piece, length);
    bool waiting = ends_inside_character(&model->pending) && !fault(run, "split_characters");
    Result result = {.token_id = id, .text = waiting ? "" : text_of(&model->pending)};
    if (!*result.text && fault(run, "null_text")) result.text = NULL;

    /* A token enters the cache when the next one is computed. */
    if (run->delivered++) model->cache_size++;
    if (model->cache_size >= (size_t)model->context) {
        model->counters->shifted += !run->shifted;
        run->shifted = true;
        model->cache_size /= 2;
        model->reusable.count = 0;
    }
    model->counters->delivered++;
    text_add(&run->said, piece, length);
    int answer = call_back(run, &result, waiting ? STATE_WAITING : STATE_NORMAL);
    bool pauses = answer == 1 && !fault(run, "pause_unsupported");
    if (pauses && !blank)
        model->pending.bytes[model->pending.length -= length] = 0;
    else if (!waiting)
        text_set(&model->pending, "");
    return pauses;
}

/* Switching the setting off ends a hang, so that a test can hold a run for as long as it needs. */
static void hang(Run *run) {
    bool abortable = setting_is(&run->settings, "hang", "abortable");
    while (enabled_now(run->model, "hang") && !(abortable && run->model->abort_requested)) sleep_ms(2);
}

static bool fails_now(const Run *run) {
    if (fault(run, "echo") && !strcmp(text_of(&run->model->script), "!fail")) return true;
    return fault(run, "run_error") && run->delivered == number(&run->settings, "error_after");
}

static const char *generate(Run *run) {
    Model *model = run->model;
    int after_abort = number(&run->settings, "tokens_after_abort");
    double token_ms = number(&run->settings, "token_ms");
    bool only_zeros = run->by_id && fault(run, "token_input_yields_zero"), past_eos = false;
    for (;;) {
        if (fault(run, "hang") && run->delivered == number(&run->settings, "hang_after")) hang(run);
        if (fails_now(run)) return "error";
        if (model->abort_requested && after_abort-- <= 0) return "aborted";
        if (run->max_tokens > 0 && run->delivered >= (size_t)run->max_tokens) return "length";
        sleep_ms(token_ms);

        if (past_eos && model->position == model->script.length) text_append(&model->script, RAMBLING);
        const char *rest = text_of(&model->script) + model->position;
        const char *piece = only_zeros ? "!" : *rest ? rest : run->eos;
        bool is_eos = !strncmp(piece, run->eos, strlen(run->eos));
        size_t length = is_eos ? strlen(run->eos) : piece_length(piece);
        if (is_eos && fault(run, "silent_eos")) return "eos";
        int32_t id = only_zeros ? 0 : piece_id(model, piece, length);
        bool pauses = npu_fails(run) ? deliver(run, id, NONSENSE, strlen(NONSENSE))
                                     : deliver(run, id, piece, length);
        if (is_eos && !fault(run, "missed_eos")) return "eos";
        if (pauses) return "paused";
        past_eos |= is_eos;
        if (piece == rest) model->position += length;
    }
}

static void *generate_and_report(void *argument) {
    Run *run = argument;
    double start = now_ms();
    run->ended = generate(run);
    Result result = {0};
    if (!strcmp(run->ended, "error")) {
        log_error("E rkllm: failed to run the model");
        if (setting_is(&run->settings, "run_error", "callback"))
            call_back(run, &result, STATE_ERROR);
    } else if (strcmp(run->ended, "paused") &&
               (strcmp(run->ended, "aborted") || fault(run, "finish_after_abort"))) {
#if SIM_ABI >= ABI_1_2
        result.perf.prefill_ms = run->prefill_ms;
        result.perf.prefill_tokens = run->prefilled;
        result.perf.generate_ms = now_ms() - start;
        result.perf.generate_tokens = run->delivered ? run->delivered - 1 : 0;
#else
        (void)start;
#endif
        call_back(run, &result, STATE_FINISH);
    }
    return NULL;
}

/* One callback, and no FINISH, as on RK3576. */
static void deliver_rows(Run *run, bool stale) {
    if (fault(run, "hang")) hang(run);
    npu_fails(run);
    Result result = {.hidden = hidden_rows(&run->settings, &run->tokens, stale)};
    int state = SIM_ABI == ABI_1_1 ? STATE_HIDDEN_LAYER_OF_1_1 : STATE_NORMAL;
    run->freed_rows = call_back(run, &result, state) == 2;
    free((void *)result.hidden.values);
    run->ended = "rows";
}

/* A row for each token that was prefilled. The last favours the script's first token. Ids of
 * longer pieces are hashes, so only a script that starts with a single byte can be foretold. */
static void deliver_logits(Run *run) {
    run->ended = "logits";
#if SIM_ABI >= ABI_1_2_0
    if (setting_is(&run->settings, "logits", "none")) return log_error("E RKNN: meet unkown shape");
    size_t size = run->prefilled * LOGITS_WIDTH * sizeof(float);
    float *values = memset(malloc(size), 1, size); /* written, so that it counts as memory */
    const char *next = text_of(&run->model->script);
    if (!setting_is(&run->settings, "logits", "wrong") && *next && piece_length(next) == 1)
        values[(run->prefilled - 1) * LOGITS_WIDTH + (unsigned char)*next] = 1;
    Result result = {.logits = {values, LOGITS_WIDTH, run->prefilled}};
    run->freed_rows = call_back(run, &result, STATE_NORMAL) == 2;
    if (setting_is(&run->settings, "logits", "goes_on")) {
        result.logits.count = 1;
        call_back(run, &result, STATE_NORMAL);
        call_back(run, &(Result){0}, STATE_FINISH);
    }
    free(values);
#endif
}

static void execute(Run *run, bool valid) {
    Model *model = run->model;
    bool was_paused = model->paused;
    model->paused = false;
    if (!valid || model->rejected || (model->raw && setting_is(&run->settings, "raw_fails", "run")) ||
        (was_paused && setting_is(&run->settings, "resume_broken", "error"))) {
        log_error("E rkllm: rkllm_run failed");
        run->ended = "error";
        return;
    }
    bool stale = SIM_ABI >= ABI_1_2_0 && model->cache_size;
    if (!prefill(run)) return;
    if (run->wants_rows) return deliver_rows(run, stale);
    if (run->wants_logits) return deliver_logits(run);
    pthread_t thread;
    if (fault(run, "callback_thread") && !pthread_create(&thread, NULL, generate_and_report, run))
        pthread_join(thread, NULL);
    else
        generate_and_report(run);
    model->paused = !strcmp(run->ended, "paused");
    model->aborted_since_clear |= !strcmp(run->ended, "aborted");
}

static void add_outcome(Text *event, const Run *run) {
    event_string(event, "ended", run->ended);
    event_string(event, "reply", text_of(&run->said));
    event_string(event, "aligned", run->aligned);
    event_number(event, "prefilled", run->prefilled);
    event_number(event, "cached", run->cached);
    event_number(event, "delivered", run->delivered);
    event_bool(event, "shifted", run->shifted);
    event_bool(event, "leaked", run->leaked);
    event_bool(event, "poisoned", run->poisoned);
    event_bool(event, "freed_rows", run->freed_rows);
}

static void add_request(Text *event, const Run *run) {
    event_string(event, "prompt", text_of(&run->input));
    event_string(event, "input", run->by_id ? "tokens" : "text");
    event_string(event, "role", run->role);
    event_string(event, "save_to", run->save_to);
    event_string(event, "system", text_of(&run->model->system));
    event_string(event, "tools", text_of(&run->model->tools));
    event_bool(event, "thinking", run->thinking);
    event_bool(event, "raw", run->model->raw);
    event_bool(event, "resumed", run->resumed);
    event_bool(event, "bos", run->bos);
    event_number(event, "keep_history", run->keep_history);
}

EXPORT int rkllm_run(Model *model, const Input *input, const InferParam *infer, void *userdata) {
    Run run = {.model = model,
               .settings = read_control(model, "settings"),
               .userdata = userdata ? userdata : model->callback_userdata,
               .max_tokens = model->max_new_tokens,
#if SIM_ABI >= ABI_1_2_0
               .keep_history = infer->keep_history,
#endif
#if SIM_ABI >= ABI_1_2
               .role = input->role,
               .thinking = input->enable_thinking,
#endif
               .wants_rows = infer->mode == MODE_HIDDEN_LAYER,
               .wants_logits = SIM_ABI >= ABI_1_2_0 && infer->mode == MODE_LOGITS,
               .by_id = input->input_type == INPUT_TOKEN};
    const SamplingParam *sampling = &model->sampling;
#if SIM_ABI == ABI_1_3
    if (infer->sampling) sampling = infer->sampling;
    if (infer->max_new_tokens > 0) run.max_tokens = infer->max_new_tokens;
#elif SIM_ABI == ABI_1_2
    if (!infer->prompt_cache && model->has_saved && fault(&run, "null_cache_params_crash")) crash();
#endif
    if (model->wrong_layout) crash();
    if (infer->prompt_cache && infer->prompt_cache->save) run.save_to = infer->prompt_cache->path;
    run.eos = fault(&run, "eos") ? setting(&run.settings, "eos") : "<|im_end|>";
    run.lost = model->paused && fault(&run, "resume_broken");
    run.resumed = model->paused && !run.lost;

    Text event = {0};
    int64_t serial = event_begin(&event, model, "run");
    bool overlapped = atomic_exchange(&model->running, true);
    if (!overlapped && !fault(&run, "early_abort_sticks")) model->abort_requested = false;
    bool valid = read_input(&run, input, &event) &&
                 (infer->mode == MODE_GENERATE || run.wants_rows || run.wants_logits);
    const char *log_level = getenv("RKLLM_LOG_LEVEL");
    if (log_level && atoi(log_level) >= 2) printf("I rkllm: prompt: %s\n", text_of(&run.input));
    model->counters->runs++;
    add_request(&event, &run);
    event_sampling(&event, sampling, run.max_tokens);
    add_outcome(&event, &run);
    event_write(&event, model, &run.settings);
    if (fault(&run, "run_crash")) crash();

    if (overlapped) {
        run.ended = "error";
    } else {
        execute(&run, valid);
        model->abort_requested = false;
    }
    event_amend(&event, serial);
    add_outcome(&event, &run);
    event_write(&event, model, &run.settings);
    if (!overlapped) model->running = false;

    bool failed = !strcmp(run.ended, "error") || !strcmp(run.ended, "overflow");
    void *owned[] = {run.settings.bytes, run.input.bytes, run.said.bytes, run.tokens.ids,
                     run.images.prompt.bytes};
    for (size_t i = 0; i < sizeof owned / sizeof *owned; i++) free(owned[i]);
    return failed ? -1 : 0;
}

EXPORT int rkllm_abort(Model *model) {
    Text settings = read_control(model, "settings"), event = {0};
    event_begin(&event, model, "abort");
    event_bool(&event, "running", model->running);
    model->abort_requested = true;
    model->counters->aborts++;
    event_write(&event, model, &settings);
    free(settings.bytes);
    return 0;
}

EXPORT int rkllm_is_running(Model *model) {
    return SIM_ABI == ABI_1_1 ? !model->running : model->running; /* as each header says */
}
