"""The probe that `gpufeed run` loads into a job."""
