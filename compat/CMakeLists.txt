# The layers. Each has its own include folder and library, and uses the public API alone.

# acl

# cudnn

# ascendc
