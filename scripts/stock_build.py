"""Exits 0 if TensorRT-RTX builds MODEL with default settings. Usage: stock_build.py MODEL SHAPES_AS_JSON"""

import json
import sys

import tensorrt_rtx as trt

logger = trt.Logger(trt.Logger.ERROR)
builder = trt.Builder(logger)
network = builder.create_network(0)
parser = trt.OnnxParser(network, logger)
if not parser.parse_from_file(sys.argv[1]):
    sys.exit("the model does not parse")
shapes = json.loads(sys.argv[2])
profile, config = builder.create_optimization_profile(), builder.create_builder_config()
for tensor in map(network.get_input, range(network.num_inputs)):
    if -1 in tuple(tensor.shape):
        profile.set_shape(tensor.name, **shapes[tensor.name])
config.add_optimization_profile(profile)
sys.exit(builder.build_serialized_network(network, config) is None)
