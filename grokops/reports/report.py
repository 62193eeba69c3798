def log_report(store, standing):
    pass
