"""ECR, which recommends in a conversation."""
