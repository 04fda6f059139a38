# The file comes from scripts/prepare_human_data.py. Tuning used seed 0.
datasets: [runs/data/square-human.hdf5]
keys: [agentview_image, robot0_eye_in_hand_image, robot0_eef_pos, robot0_eef_quat, robot0_gripper_qpos]
seeds: [10, 11, 12]
episodes: 200
methods:
  Small encoder: {shifts: all}
  No shifts in training: {shift_look: false, shifts: all}
  In robosuite's look: {look: robosuite, seeds: 10, score_episodes: 100}
  Frozen ResNet-18: {encoder: resnet18}
  Fine-tuned ResNet-18: {encoder: resnet18, freeze_encoder: false}
