"""Stores a folder, runs a command, loses the sandbox, and carries on in a new one: python main_job.py FOLDER"""

import sys

from sandbox_handoff import Handoff

folder = sys.argv[1]
with Handoff() as handoff:  # HANDOFF_URL and HANDOFF_API_KEY
    handoff.push(folder, "manual")
    handoff.exec("manual", "wc -w *.md > words.txt", outputs=[{"path": "words.txt"}])
    handoff.environments.drain("local")
    print(handoff.exec("manual", "tail -1 words.txt").stdout)
    handoff.pull(folder, "manual")
