# In the board's BoardConfig.mk: include vendor/rkllm_server/BoardConfigRkllm.mk

RKLLM_SERVER_DIR := $(patsubst %/,%,$(dir $(lastword $(MAKEFILE_LIST))))

BOARD_VENDOR_SEPOLICY_DIRS += $(RKLLM_SERVER_DIR)/sepolicy
TARGET_FS_CONFIG_GEN += $(RKLLM_SERVER_DIR)/config.fs
