/* Made from rkllm.h by scripts/generate_declarations.py. Do not edit. */
typedef enum {
  RKLLM_RUN_NORMAL = 0,
  RKLLM_RUN_WAITING = 1,
  RKLLM_RUN_FINISH = 2,
  RKLLM_RUN_ERROR = 3
} LLMCallState;
typedef enum {
  RKLLM_INFER_GENERATE = 0,
  RKLLM_INFER_GET_LAST_HIDDEN_LAYER = 1,
  RKLLM_INFER_GET_LOGITS = 2
} RKLLMInferMode;
typedef enum {
  RKLLM_INPUT_PROMPT = 0,
  RKLLM_INPUT_TOKEN = 1,
  RKLLM_INPUT_EMBED = 2,
  RKLLM_INPUT_MULTIMODAL = 3
} RKLLMInputType;
typedef struct {
  float *hidden_states;
  int embd_size;
  int num_tokens;
} RKLLMResultLastHiddenLayer;
typedef struct {
  float *logits;
  int vocab_size;
  int num_tokens;
} RKLLMResultLogits;
typedef struct {
  float prefill_time_ms;
  int prefill_tokens;
  float generate_time_ms;
  int generate_tokens;
  float memory_usage_mb;
} RKLLMPerfStat;
typedef struct {
  char *text;
  int32_t token_id;
  RKLLMResultLastHiddenLayer last_hidden_layer;
  RKLLMResultLogits logits;
  RKLLMPerfStat perf;
} RKLLMResult;
typedef int (*LLMResultCallback)(RKLLMResult *, void *, LLMCallState);
typedef struct {
  float *encoder_k_cache;
  float *encoder_v_cache;
  float *encoder_mask;
  int32_t *encoder_pos;
  int num_tokens;
} RKLLMCrossAttnParam;
typedef struct {
  float *embed;
  size_t n_tokens;
} RKLLMEmbedInput;
typedef struct {
  int32_t base_domain_id;
  int8_t embed_flash;
  int8_t enabled_cpus_num;
  uint32_t enabled_cpus_mask;
  uint8_t n_batch;
  int8_t use_cross_attn;
  uint8_t reserved[104];
} RKLLMExtendParam;
typedef struct {
  char *lora_adapter_name;
} RKLLMLoraParam;
typedef struct {
  int save_prompt_cache;
  char *prompt_cache_path;
} RKLLMPromptCacheParam;
typedef struct {
  RKLLMInferMode mode;
  RKLLMLoraParam *lora_params;
  RKLLMPromptCacheParam *prompt_cache_params;
  int keep_history;
} RKLLMInferParam;
typedef struct {
  int32_t *input_ids;
  size_t n_tokens;
} RKLLMTokenInput;
typedef struct {
  char *prompt;
  float *image_embed;
  size_t n_image_tokens;
  size_t n_image;
  size_t image_width;
  size_t image_height;
} RKLLMMultiModalInput;
typedef struct {
  char *role;
  bool enable_thinking;
  RKLLMInputType input_type;
  union {
    char *prompt_input;
    RKLLMEmbedInput embed_input;
    RKLLMTokenInput token_input;
    RKLLMMultiModalInput multimodal_input;
  };
  uint8_t padding[144];
} RKLLMInput;
typedef struct {
  char *lora_adapter_path;
  char *lora_adapter_name;
  float scale;
} RKLLMLoraAdapter;
typedef struct {
  char *model_path;
  int32_t max_context_len;
  int32_t max_new_tokens;
  int32_t top_k;
  int32_t n_keep;
  float top_p;
  float temperature;
  float repeat_penalty;
  float frequency_penalty;
  float presence_penalty;
  int32_t mirostat;
  float mirostat_tau;
  float mirostat_eta;
  bool skip_special_token;
  bool is_async;
  char *img_start;
  char *img_end;
  char *img_content;
  RKLLMExtendParam extend_param;
} RKLLMParam;
RKLLMParam rkllm_createDefaultParam(void);
int rkllm_init(void **, RKLLMParam *, LLMResultCallback);
int rkllm_load_lora(void *, RKLLMLoraAdapter *);
int rkllm_load_prompt_cache(void *, char *);
int rkllm_release_prompt_cache(void *);
int rkllm_destroy(void *);
int rkllm_run(void *, RKLLMInput *, RKLLMInferParam *, void *);
int rkllm_run_async(void *, RKLLMInput *, RKLLMInferParam *, void *);
int rkllm_abort(void *);
int rkllm_is_running(void *);
int rkllm_clear_kv_cache(void *, int, int *, int *);
int rkllm_get_kv_cache_size(void *, int *);
int rkllm_set_chat_template(void *, char *, char *, char *);
int rkllm_set_function_tools(void *, char *, char *, char *);
int rkllm_set_cross_attn_params(void *, RKLLMCrossAttnParam *);
