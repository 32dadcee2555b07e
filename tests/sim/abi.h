/* The runtime's C interface, for SIM_ABI 12 or 13.
 *
 * Written apart from the binding's declarations on purpose: a mistake in either then shows as a
 * failing test, where a shared header would make both wrong alike. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { STATE_NORMAL, STATE_WAITING, STATE_FINISH, STATE_ERROR };
enum { INPUT_PROMPT, INPUT_TOKEN };

typedef struct {
    int32_t base_domain_id;
    int8_t embed_flash, cpus_num;
    uint32_t cpus_mask;
    uint8_t n_batch;
    int8_t use_cross_attn;
    uint8_t reserved[104];
} ExtendParam;

typedef struct {
    const char *model_path;
    int32_t max_context_len, max_new_tokens, top_k, n_keep;
    float top_p, temperature, repeat_penalty, frequency_penalty, presence_penalty;
    int32_t mirostat;
    float mirostat_tau, mirostat_eta;
    bool skip_special_token;
#if SIM_ABI == 13
    bool ignore_eos_token, is_async;
#else
    bool is_async;
    const char *img_start, *img_end, *img_content;
#endif
    ExtendParam extend;
} Param;

typedef struct {
    int32_t top_k;
    float top_p, temperature, repeat_penalty, frequency_penalty, presence_penalty;
    int32_t mirostat;
    float mirostat_tau, mirostat_eta;
} SamplingParam;

typedef struct {
    const char *role;
    bool enable_thinking;
    int input_type;
    union {
        const char *prompt;
        struct {
            const int32_t *ids;
            size_t count;
        } tokens;
        uint8_t largest[SIM_ABI == 13 ? 192 : 48];
    };
} Input;

typedef struct {
    int save;
    const char *path;
} PromptCacheParam;

typedef struct {
    int mode;
    void *lora;
    PromptCacheParam *prompt_cache;
#if SIM_ABI == 13
    SamplingParam *sampling;
    int keep_history;
    int32_t max_new_tokens;
#else
    int keep_history;
#endif
} InferParam;

typedef struct {
    const char *text;
    int32_t token_id;
    struct {
        const float *values;
        int width, count;
    } hidden, logits;
    struct {
        float prefill_ms;
        int prefill_tokens;
        float generate_ms;
        int generate_tokens;
        float memory_mb;
    } perf;
} Result;

typedef int (*ResultCallback)(Result *, void *, int);

typedef struct {
    ResultCallback on_result;
    void *result_userdata, *on_tokenize, *tokenize_userdata, *on_embed, *embed_userdata;
} Callbacks;

_Static_assert(sizeof(Param) == (SIM_ABI == 13 ? 184 : 208), "RKLLMParam");
_Static_assert(sizeof(Input) == (SIM_ABI == 13 ? 208 : 64), "RKLLMInput, as of 1.3.1");
_Static_assert(sizeof(InferParam) == (SIM_ABI == 13 ? 40 : 32), "RKLLMInferParam");
_Static_assert(sizeof(Result) == 72, "RKLLMResult");
