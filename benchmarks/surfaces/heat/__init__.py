"""`HeatNet` on bodies and RNA, on fields with holes, and at scale."""
