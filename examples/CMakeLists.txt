
# acl

# cudnn

# ascendc
