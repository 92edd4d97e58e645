"""What the user gets to see: reports, pictures, tables and DICOM."""
