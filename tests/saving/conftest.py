# It needs TensorFlow, and so runs in an environment of its own.
collect_ignore = ["make_keras2_files.py"]
