"""The sentences of a report: summaries, findings, cautions and the protocol."""
