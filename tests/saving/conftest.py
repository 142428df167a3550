# They need TensorFlow, and so run in environments of their own.
collect_ignore = ["make_keras2_files.py", "make_corpus.py"]
