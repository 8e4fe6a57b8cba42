"""The GPT-2 example against transformers, on a seeded model of distilgpt2's size."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from seeded_gpt2 import NEW_TOKENS, PROMPT, greedy, save_seeded

GPT2 = Path(os.environ["TOUR"]).with_name("gpt2")
DISTILGPT2 = {
    "n_embd": 768,
    "n_head": 12,
    "n_layer": 6,
    "n_positions": 1024,
    "vocab_size": 50257,
}


class Gpt2(unittest.TestCase):
    def test_greedy_tokens_equal_those_of_transformers(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        expected = greedy(*save_seeded(folder, DISTILGPT2))

        arguments = [GPT2, folder, PROMPT, str(NEW_TOKENS), "f32"]
        done = subprocess.run(arguments, capture_output=True, timeout=120, check=False)
        report = done.stderr.decode()
        self.assertEqual(done.returncode, 0, report)
        self.assertIn(f"new tokens: {expected['tokens']}\n", report)
        self.assertEqual(done.stdout.decode(), expected["text"] + "\n")
