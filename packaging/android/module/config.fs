# The user and group vendor_rkllm. Any free number from 2900 to 2999 will do.
[AID_VENDOR_RKLLM]
value: 2976
