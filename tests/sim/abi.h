/* The runtime's C interface, in the version that SIM_ABI names.
 *
 * Written apart from the binding's declarations on purpose: a mistake in either then shows as a
 * failing test, where a shared header would make both wrong alike. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ABI_1_1 1
#define ABI_1_2_0 2
#define ABI_1_2_1B1 3
#define ABI_1_2 4 /* 1.2.1 to 1.2.3 */
#define ABI_1_3 5

enum { STATE_NORMAL, STATE_WAITING, STATE_FINISH, STATE_ERROR, STATE_HIDDEN_LAYER_OF_1_1 };
enum { INPUT_PROMPT, INPUT_TOKEN, INPUT_EMBED, INPUT_MULTIMODAL };
enum { MODE_GENERATE, MODE_HIDDEN_LAYER, MODE_LOGITS };

typedef struct {
    int32_t base_domain_id;
#if SIM_ABI == ABI_1_1
    uint8_t reserved[112];
#else
    int8_t embed_flash, cpus_num;
    uint32_t cpus_mask;
#if SIM_ABI >= ABI_1_2
    uint8_t n_batch;
    int8_t use_cross_attn;
#endif
    uint8_t reserved[SIM_ABI >= ABI_1_2 ? 104 : 106];
#endif
} ExtendParam;

typedef struct {
    const char *model_path;
    int32_t max_context_len, max_new_tokens, top_k;
#if SIM_ABI >= ABI_1_2_0
    int32_t n_keep;
#endif
    float top_p, temperature, repeat_penalty, frequency_penalty, presence_penalty;
    int32_t mirostat;
    float mirostat_tau, mirostat_eta;
    bool skip_special_token;
#if SIM_ABI == ABI_1_3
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
#if SIM_ABI >= ABI_1_2
    const char *role;
    bool enable_thinking;
#endif
    int input_type;
    union {
        const char *prompt;
        struct {
            const int32_t *ids;
            size_t count;
        } tokens;
#if SIM_ABI >= ABI_1_2
        struct {
            const char *prompt;
            const float *rows;
            size_t tokens, count;
#if SIM_ABI == ABI_1_3
            const char *start, *end, *content;
#endif
            size_t width, height;
        } images;
#endif
        uint8_t largest[SIM_ABI == ABI_1_3 ? 192 : SIM_ABI >= ABI_1_2_1B1 ? 48 : 24];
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
#if SIM_ABI == ABI_1_3
    SamplingParam *sampling;
    int keep_history;
    int32_t max_new_tokens;
#elif SIM_ABI >= ABI_1_2_0
    int keep_history;
#endif
} InferParam;

typedef struct {
    const float *values;
    int width, count;
} Rows;

typedef struct {
    const char *text;
    int32_t token_id;
    Rows hidden;
#if SIM_ABI >= ABI_1_2_0
    Rows logits;
#endif
#if SIM_ABI >= ABI_1_2
    struct {
        float prefill_ms;
        int prefill_tokens;
        float generate_ms;
        int generate_tokens;
        float memory_mb;
    } perf;
#endif
} Result;

#if SIM_ABI >= ABI_1_2
typedef int (*ResultCallback)(Result *, void *, int);
#else
typedef void (*ResultCallback)(Result *, void *, int);
#endif

typedef struct {
    ResultCallback on_result;
    void *result_userdata, *on_tokenize, *tokenize_userdata, *on_embed, *embed_userdata;
} Callbacks;

#define SIZES(param, input, infer, result)                                \
    _Static_assert(sizeof(Param) == param && sizeof(Input) == input &&    \
                       sizeof(InferParam) == infer && sizeof(Result) == result, \
                   "the sizes measured from the vendor's header")

#if SIM_ABI == ABI_1_1
#define VERSION "1.1.4"
SIZES(200, 32, 24, 32);
#elif SIM_ABI == ABI_1_2_0
#define VERSION "1.2.0"
SIZES(208, 32, 32, 48);
#elif SIM_ABI == ABI_1_2_1B1
#define VERSION "1.2.1b1"
SIZES(208, 56, 32, 48);
#elif SIM_ABI == ABI_1_2
#define VERSION "1.2.3"
SIZES(208, 64, 32, 72);
#else
#define VERSION "1.3.1"
SIZES(184, 208, 40, 72);
#endif
