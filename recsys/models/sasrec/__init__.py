"""A self-attentive sequence model over the latest purchases."""
