"""The JSON and protobuf formats. Both carry one document model, which `document` defines."""
