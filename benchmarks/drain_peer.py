"""Parse a log with Drain3, masking words that hold a digit. It runs in Drain3's own environment."""

import sys
import time

from drain3 import TemplateMiner
from drain3.masking import MaskingInstruction
from drain3.template_miner_config import TemplateMinerConfig

config = TemplateMinerConfig()
config.masking_instructions = [MaskingInstruction(r"(?<!\S)[^\s\d]*\d\S*", "NUM")]
miner, began = TemplateMiner(config=config), time.perf_counter()
with open(sys.argv[1], encoding="utf-8", errors="replace") as lines:
    clusters = [miner.add_log_message(line)["cluster_id"] for line in lines]
print(time.perf_counter() - began, *clusters)
