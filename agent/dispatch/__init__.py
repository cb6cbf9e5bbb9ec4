"""Gets sessions with work to do advanced, and rings the doorbells between the parts."""
