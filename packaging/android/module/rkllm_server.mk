# In the product's makefile: $(call inherit-product, vendor/rkllm_server/rkllm_server.mk)

RKLLM_SERVER_DIR := $(patsubst %/,%,$(dir $(lastword $(MAKEFILE_LIST))))

ifeq ($(wildcard $(RKLLM_SERVER_DIR)/vendor/rkllm/so/librkllmrt.so),)
$(error Copy the Linux aarch64 build of librkllmrt.so, not the Android one, to $(RKLLM_SERVER_DIR)/vendor/rkllm/so/)
endif

PRODUCT_PACKAGES += rkllm_server

PRODUCT_COPY_FILES += \
    $(RKLLM_SERVER_DIR)/vendor/bin/rkagent:$(TARGET_COPY_OUT_VENDOR)/bin/rkagent \
    $(call find-copy-subdir-files,*,$(RKLLM_SERVER_DIR)/vendor/rkllm,$(TARGET_COPY_OUT_VENDOR)/rkllm)
